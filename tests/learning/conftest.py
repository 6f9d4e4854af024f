from importlib.util import find_spec

# Without the `train` extra there is no coordinator to test.
collect_ignore_glob = [] if find_spec("safetensors") else ["test_*.py"]
