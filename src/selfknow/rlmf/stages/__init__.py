"""RLMF: a warm-up, and GRPO with metacognitive feedback. See docs/rlmf.md."""
