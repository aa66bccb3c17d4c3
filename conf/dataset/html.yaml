# A model-written web page with CSS, bundled.
source: bundled:html
