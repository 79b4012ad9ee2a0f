"""Each native operator as a user of its framework would write it, with the default parameters.

Nothing here is derived from the catalogue. The inputs are `a`, `b` and `c`, or all of them `xs`,
and the case's shape is `shape`. Where there is a semicolon, what precedes it is done beforehand.
"""


def _table(text):
    return dict(line.strip().split(": ", 1) for line in text.strip().splitlines())


def _each(template, names):
    """A name is "ours", or "ours=theirs"."""
    pairs = (name.split("=") for name in names.split())
    return {pair[0]: template.format(pair[-1]) for pair in pairs}


_UNARY = """sin cos tan sinh cosh tanh exp exp2 expm1 abs negative sign square ones_like zeros_like
    log log2 log10 log1p sqrt reciprocal isfinite isnan logical_not round floor ceil trunc tril
    degrees=rad2deg radians=deg2rad makediag=diag diagonal asin=arcsin acos=arccos atan=arctan
    asinh=arcsinh acosh=arccosh atanh=arctanh cholesky=linalg.cholesky inv=linalg.inv det=linalg.det
    slogdet=linalg.slogdet qr=linalg.qr eigvalsh=linalg.eigvalsh"""
_BINARY = """add subtract multiply divide broadcast_add=add broadcast_subtract=subtract
    broadcast_multiply=multiply broadcast_divide=divide remainder hypot less less_equal not_equal
    greater greater_equal maximum minimum logical_and logical_or logical_xor atan2=arctan2 logaddexp
    matmul batch_matmul=matmul solve=linalg.solve"""
_ALONG = "sum mean prod nansum any argsort argmin argmax cumulative_sum=cumsum"
_EVERYWHERE = _table("""
    slice: a[1::2]
    boolean_mask: a[b]
    gather_nd: a[b, c]
    transpose: a.T
    reshape: a.reshape(-1)
    reshape_like: a.reshape(b.shape)
    flatten: a.reshape(a.shape[0], -1)
    clip: a.clip(-0.5, 0.5)
    syrk: a @ a.T
""")

NUMPY_LIKE = (
    _EVERYWHERE
    | _each("np.{}(a)", f"{_UNARY} cbrt copy")
    | _each("np.{}(a, b)", f"{_BINARY} pow=power equal")
    | _each("np.{}(a, axis=-1)", f"{_ALONG} max min var std nanprod sort norm=linalg.norm")
    | _table("""
        take: np.take(a, b, axis=0)
        embedding: np.take(b, a, axis=0)
        where: np.where(a, b, c)
        flip: np.flip(a, axis=0)
        sequence_reverse: np.flip(a, axis=-1)
        roll: np.roll(a, 3, axis=0)
        broadcast_to: np.broadcast_to(a, (2, *a.shape))
        expand_dims: np.expand_dims(a, 0)
        squeeze: np.squeeze(a, 0)
        repeat: np.repeat(a, 2, axis=0)
        tile: np.tile(a, (2,))
        pad: np.pad(a, 1)
        concat: np.concatenate((a, b, c))
        stack: np.stack((a, b, c))
        split: np.array_split(a, 2)
        sequence_last: np.take_along_axis(a, b, axis=-1)
        choose_element: np.take_along_axis(a, b, axis=-1)
        cast: a.astype(np.int32)
        svdvals: np.linalg.svd(a, compute_uv=False)
        global_max_pool1d: np.max(a, axis=(-1,))
        global_avg_pool1d: np.mean(a, axis=(-1,))
        global_sum_pool1d: np.sum(a, axis=(-1,))
        global_max_pool2d: np.max(a, axis=(-2, -1))
        global_avg_pool2d: np.mean(a, axis=(-2, -1))
        global_sum_pool2d: np.sum(a, axis=(-2, -1))
    """)
)
_DRAWS = _table("""
    shuffle: rng.permutation(a)
    random_uniform: rng.uniform(0.0, 5.0, size=shape)
    sample_uniform: rng.uniform(a, b, size=shape)
    random_normal: rng.normal(0.0, 1.0, size=shape)
    sample_normal: rng.normal(a, b, size=shape)
    random_gamma: rng.gamma(2.5, 0.7, size=shape)
    sample_gamma: rng.gamma(a, b, size=shape)
    random_exponential: rng.exponential(0.5, size=shape)
    random_poisson: rng.poisson(4.0, size=shape)
    sample_poisson: rng.poisson(a, size=shape)
    random_negative_binomial: rng.negative_binomial(20.0, 0.4, size=shape)
    sample_negative_binomial: rng.negative_binomial(a, b, size=shape)
    random_generalized_negative_binomial: rng.negative_binomial(2.0, 1 / 2.25, size=shape)
""")
NUMPY = NUMPY_LIKE | _DRAWS | {"random_randint": "rng.integers(0, 5, shape, np.int32)"}
DPNP = (
    NUMPY_LIKE
    | {name: call for name, call in _DRAWS.items() if name != "shuffle"}
    | _each("np.{}(a)", "rsqrt erf=scipy.special.erf erfinv=scipy.special.erfinv")
    | {"random_randint": "rng.randint(0, 5, size=shape, dtype=np.int32)"}
)

JAX = (
    NUMPY_LIKE
    | _each("jax.scipy.special.{}(a)", "erf erfinv gamma gammaln")
    | _each("jax.lax.{}(a)", "rsqrt stop_gradient")
    | _each("jax.nn.{}(a)", "relu sigmoid leaky_relu elu selu gelu silu softplus log_sigmoid mish")
    | _each("jax.nn.{}(a)", "softsign=soft_sign hard_sigmoid softmax log_softmax")
    | _table("""
        topk: lax.top_k(a, 5)[0]
        one_hot: jax.nn.one_hot(a, 64, dtype="int32")
        trsm: jax.scipy.linalg.solve_triangular(a, b, lower=True)
        layer_norm: jax.nn.standardize(a, axis=-1)
        batch_norm: jax.nn.standardize(a, axis=(0, 2, 3))
        instance_norm: jax.nn.standardize(a, axis=(2, 3))
        max_pool1d: lax.reduce_window(a, -np.inf, lax.max, (1, 1, 2), (1, 1, 2), "VALID")
        sum_pool1d: lax.reduce_window(a, 0.0, lax.add, (1, 1, 2), (1, 1, 2), "VALID")
        max_pool2d: lax.reduce_window(a, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        sum_pool2d: lax.reduce_window(a, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        conv1d: lax.conv(a, b, (1,), "VALID")
        conv2d: lax.conv(a, b, (1, 1), "VALID")
        conv_transpose1d: lax.conv_transpose(a, b, (1,), "VALID", None, ("NCH", "OIH", "NCH"), True)
        shuffle: jax.random.permutation(key, a)
        random_uniform: jax.random.uniform(key, shape, minval=0.0, maxval=5.0)
        sample_uniform: jax.random.uniform(key, shape, minval=a, maxval=b)
        random_poisson: jax.random.poisson(key, 4.0, shape)
        sample_poisson: jax.random.poisson(key, a, shape)
        random_randint: jax.random.randint(key, shape, 0, 5)
    """)
    | {
        "conv_transpose2d": 'lax.conv_transpose(a, b, (1, 1), "VALID", transpose_kernel=True, '
        'dimension_numbers=("NCHW", "OIHW", "NCHW"))'
    }
)

TORCH = (
    _EVERYWHERE
    | _each("torch.{}(a)", f"{_UNARY} rsqrt erf erfinv gammaln=lgamma relu sigmoid copy=clone")
    | _each("torch.{}(a)", "svdvals=linalg.svdvals potri=cholesky_inverse")
    | _each("torch.{}(a, b)", f"{_BINARY} pow equal=eq")
    | _each("torch.{}(a, dim=-1)", f"{_ALONG} max=amax min=amin norm=linalg.vector_norm")
    | _each("torch.{}(a, dim=-1, correction=0)", "var std")
    | _each("F.{}(a)", "leaky_relu elu selu silu softplus softsign log_sigmoid=logsigmoid mish")
    | _each("F.{}(a)", "hard_sigmoid=hardsigmoid dropout l2_normalize=normalize instance_norm")
    | _each("F.{}(a, dim=-1)", "softmax softmin log_softmax")
    | _each("F.{}(a, 2)", "max_pool1d max_pool2d avg_pool1d avg_pool2d")
    | _each("F.{}(a, 2)", "depth_to_space=pixel_shuffle space_to_depth=pixel_unshuffle")
    | _each("F.{}(a, b)", "conv1d conv2d conv_transpose1d conv_transpose2d embedding")
    | _each("F.{}(a, b)", "mse_loss smooth_l1_loss cross_entropy")
    | _table("""
        sort: torch.sort(a)
        topk: torch.topk(a, 5)
        take: torch.index_select(a, 0, b)
        where: torch.where(a, b, c)
        one_hot: F.one_hot(a, 64)
        flip: torch.flip(a, [0])
        sequence_reverse: torch.flip(a, [-1])
        roll: torch.roll(a, 3, 0)
        broadcast_to: a.expand(2, 8, 8)
        expand_dims: a.unsqueeze(0)
        squeeze: a.squeeze(0)
        repeat: torch.repeat_interleave(a, 2, dim=0)
        tile: torch.tile(a, (2,))
        pad: F.pad(a, (1, 1, 1, 1))
        concat: torch.cat(xs)
        stack: torch.stack(xs)
        split: torch.tensor_split(a, 2)
        sequence_last: torch.gather(a, -1, b)
        choose_element: torch.gather(a, -1, b)
        fill_element: torch.scatter(a, -1, b, 0)
        upsample: F.interpolate(a, scale_factor=2)
        cast: a.int()
        stop_gradient: a.detach()
        gemm: torch.addmm(a, b, c)
        trsm: torch.linalg.solve_triangular(a, b, upper=False)
        moments: torch.var_mean(a, dim=0, correction=0)
        gelu: F.gelu(a, approximate="tanh")
        linear: F.linear(a, b, c)
        layer_norm: F.layer_norm(a, (8,))
        batch_norm: F.batch_norm(a, None, None, training=True)
        group_norm: F.group_norm(a, 4)
        local_response_norm: F.local_response_norm(a, 3)
        lstm: m, h = torch.nn.LSTM(8, 8, bias=False).eval(), torch.zeros(1, 8, 8); m(a, (h, h))
        attention: F.scaled_dot_product_attention(a, b, c)
        im2col: F.unfold(a, 3)
        col2im: F.fold(a, (2, 128), 2, stride=2)
        global_max_pool1d: a.amax(-1)
        global_avg_pool1d: a.mean(-1)
        global_sum_pool1d: a.sum(-1)
        global_max_pool2d: a.amax((-2, -1))
        global_avg_pool2d: a.mean((-2, -1))
        global_sum_pool2d: a.sum((-2, -1))
        random_uniform: torch.empty(shape).uniform_(0, 5)
        random_normal: torch.empty(shape).normal_()
        sample_normal: torch.normal(a, b)
        random_exponential: torch.empty(shape).exponential_(2)
        random_gamma: gamma = D.Gamma(torch.full(shape, 2.5), 1 / 0.7); gamma.sample()
        sample_gamma: gamma = D.Gamma(a, 1 / b); gamma.sample()
        random_poisson: rates = torch.full(shape, 4.0); torch.poisson(rates)
        sample_poisson: torch.poisson(a)
        random_randint: torch.randint(0, 5, shape, dtype=torch.int32)
        sample_multinomial: torch.multinomial(a, 64, replacement=True)
        bilinear_sampler: F.grid_sample(a, b, align_corners=True)
        grid_generator: F.affine_grid(a, shape, align_corners=True)
        sgd_update: torch.add(a, b, alpha=-0.01)
        multi_sgd_update: torch._foreach_add(xs[:2], xs[2:], alpha=-0.01)
    """)
)
