"""Random element-wise Theano expressions, for comparing generated kernels with Theano."""

import numpy as np

from lasagne_daps.common.backend import T, lasagne, theano

# Each maps two bounded tensors to a bounded one, with a finite gradient.
OPERATIONS = [
    lambda a, b: a * b - 0.5,
    lambda a, b: a / (1 + b**2),
    lambda a, b: T.tanh(a) * T.nnet.sigmoid(b),
    lambda a, b: T.clip(a, 0, np.inf) + T.clip(b, -np.inf, 0.3),
    lambda a, b: T.maximum(a, 0.1 * b) + T.minimum(b, 0.2),
    lambda a, b: T.switch(a > 0.1, a, b),
    lambda a, b: T.switch(T.and_(a < 0.3, np.array(True)), a, np.nan * T.ones_like(b) > 0),
    lambda a, b: T.nnet.relu(a) - T.nnet.elu(b),
    lambda a, b: T.nnet.softplus(a) - T.nnet.hard_sigmoid(b),
    lambda a, b: T.nnet.softsign(a) + lasagne.nonlinearities.leaky_rectify(b),
    lambda a, b: T.sqrt(a**2 + 1) - T.log1p(abs(b)),
    lambda a, b: T.exp(-T.sqr(a)) * T.erf(b),
    lambda a, b: T.sin(a) + T.arctan2(b, 2 + T.cos(a)),
    lambda a, b: (a + 0.123) % 0.7 + 0.1 * ((b + 0.123) // 0.7),
    lambda a, b: 0.1 * (T.round(a, "half_to_even") + T.floor(b + 0.123)) + a,
    lambda a, b: T.sgn(a + 0.123) * (abs(b) + 1) ** -1.5,
    lambda a, b: T.tanh(T.cast(a > 0.1, "int8")) * b,
    lambda a, b: theano.gradient.grad_clip(a, -0.5, 0.5) + theano.gradient.zero_grad(b),
]


def make_random_expressions(rng, leaves, operations, count):
    """Return `count` expressions of `leaves` that, together, apply each of `operations` once."""
    pool, results = list(leaves), [0] * count
    for i, operation_index in enumerate(rng.permutation(len(operations))):
        a, b = (pool[j] for j in rng.choice(len(pool), 2, replace=False))
        pool.append(operations[operation_index](a, b))
        results[i % count] += 0.2 * pool[-1]
    return results
