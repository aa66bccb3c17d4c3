# Model-written Python, bundled.
source: bundled:code
