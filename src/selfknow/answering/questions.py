"""Put questions as the options say: sampled, varied, and with thinking on for some."""

from __future__ import annotations

from collections.abc import Sequence

from selfknow.answering.options import GenerateOptions
from selfknow.data.records import Record
from selfknow.data.variations import let_think, vary
from selfknow.engines.resumable import with_samples


def as_asked(records: Sequence[Record], options: GenerateOptions) -> list[Record]:
    marked = let_think(records, options.thinking_share, options.seed)
    return vary(with_samples(marked, options.samples), options.vary, options.seed, options.samples)
