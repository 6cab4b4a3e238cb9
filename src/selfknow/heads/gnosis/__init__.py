"""The head of Gnosis (Ghasemabadi and Niu, arXiv:2512.20578), as its checkpoints define it."""
