"""Arrays in, arrays out: views, spectra and metrics. No I/O, and no other part of effdim."""
