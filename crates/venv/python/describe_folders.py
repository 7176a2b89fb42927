"""Prints the folders in which this interpreter has packages of its own, as one line of JSON. Run it with -I -S."""

import json
import site

print(json.dumps({"user": site.getusersitepackages(), "own": site.getsitepackages()}))
