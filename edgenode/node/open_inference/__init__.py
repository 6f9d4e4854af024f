"""The Open Inference Protocol (KServe V2), for standard clients such as tritonclient."""
