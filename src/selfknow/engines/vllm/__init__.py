"""vLLM as an engine. `docs/vllm.md` says which of these files runs in which process."""
