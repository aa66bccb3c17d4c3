"""Reading a report's page without a browser."""

import base64
import gzip
import json
import re
from pathlib import Path


def page_data(folder):
    packed = re.search(r'id="data"[^>]*>([^<]*)<', Path(folder, "report.html").read_text())[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))
