# The article's web page, measured as source. It is a live site, so its content may change.
source: https://pigeonsarentreal.co.uk/
