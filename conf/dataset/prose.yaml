# Model-written English prose, bundled.
source: bundled:prose
