"""The vLLM engine: `vllm serve` as a child process, on a Unix socket behind the gateway."""
