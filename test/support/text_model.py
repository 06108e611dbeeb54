"""A small attention model with a dynamic sequence length, for at most 300 tokens."""

import numpy as np

from support.models import parse_model

_GENERATOR = np.random.default_rng(0)
_VOCABULARY_SIZE = 50

TEXT_MODEL = parse_model(
    """(int64[batch,sequence] ids) => (float[batch,sequence,8] hidden, float[batch,1] score) {
      words = Gather(word_table, ids)
      length = Shape<start=1>(ids)
      positions = Slice(position_table, zero, length)
      x = Add(words, positions)
      keys = Transpose<perm=[0,2,1]>(x)
      logits = MatMul(x, keys)
      weights = Softmax(logits)
      hidden = MatMul(weights, x)
      pooled = ReduceMean<keepdims=0>(hidden, one)
      score = MatMul(pooled, head) }""",
    word_table=_GENERATOR.standard_normal((_VOCABULARY_SIZE, 8), np.float32) / 2,
    position_table=_GENERATOR.standard_normal((300, 8), np.float32) / 2,
    head=_GENERATOR.standard_normal((8, 1), np.float32),
    zero=[0],
    one=[1],
)


def make_tokens(batch, length):
    return _GENERATOR.integers(0, _VOCABULARY_SIZE, (batch, length))
