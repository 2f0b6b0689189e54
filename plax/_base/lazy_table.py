"""For each package that loads on demand, the modules that hold its names.

`python tools/lazy_table.py` writes this file. A package is listed as the home of its submodules,
and `remat=checkpoint` offers a function under a second name.
"""

# fmt: off
NAMES = {
    "plax": {
        "plax": """
            ad ad_checkpoint checkpoint_policies core custom_batching custom_derivatives debug
            distributed dlpack dtypes example_libraries experimental export extend ffi flatten_util
            image interpreters memory nn ops optim profiler random ref scipy sharding stablehlo
            stages test_util typing
        """,
        "plax._as_jax.switch": """
            accelerate_jax as_jax
        """,
        "plax._base.environment": """
            print_environment_info
        """,
        "plax._base.user_options": """
            make_user_context
        """,
        "plax._interop.jax.bridges": """
            from_jax to_jax
        """,
        "plax._saving": """
            load save
        """,
        "plax._sharding.live_arrays": """
            live_arrays
        """,
        "plax._transforms.autodiff.checkpoint": """
            checkpoint checkpoint_name remat=checkpoint
        """,
        "plax._transforms.autodiff.fwd_and_bwd": """
            fwd_and_bwd
        """,
        "plax._transforms.autodiff.jacobians": """
            hessian jacfwd jacobian=jacrev jacrev
        """,
        "plax._transforms.callbacks": """
            io_callback pure_callback
        """,
        "plax._transforms.custom.closures": """
            closure_convert
        """,
        "plax._transforms.custom.vjp": """
            custom_gradient custom_vjp
        """,
        "plax._transforms.pmap": """
            pmap
        """,
        "plax._transforms.shard_map": """
            shard_map
        """,
        "plax._transforms.smap": """
            smap
        """,
        "plax.numpy._dynamic_slices": """
            ds
        """,
        "plax.ref": """
            Ref empty_ref free_ref freeze new_ref
        """,
    },
    "plax.lax": {
        "plax.lax": """
            linalg
        """,
        "plax.lax._accuracy": """
            AccuracyMode Tolerance
        """,
        "plax.lax._associative_scan": """
            associative_scan
        """,
        "plax.lax._collectives": """
            all_gather all_reduce all_to_all axis_index axis_size pcast pmax pmean pmin ppermute
            pshuffle psum psum_scatter pswapaxes pvary reduce_scatter
        """,
        "plax.lax._composite": """
            composite
        """,
        "plax.lax._cond": """
            cond platform_dependent switch
        """,
        "plax.lax._constraints": """
            optimization_barrier with_sharding_constraint
        """,
        "plax.lax._conv": """
            conv conv2d conv_general_dilated conv_transpose conv_with_general_padding
        """,
        "plax.lax._conv_layout": """
            ConvDimensionNumbers ConvGeneralDilatedDimensionNumbers conv_dimension_numbers
            conv_general_permutations conv_general_shape_tuple conv_shape_tuple
            conv_transpose_shape_tuple
        """,
        "plax.lax._conv_patches": """
            conv_general_dilated_local conv_general_dilated_patches
        """,
        "plax.lax._cumulative": """
            cumlogsumexp cummax cummin cumprod cumsum
        """,
        "plax.lax._dot": """
            DotAlgorithm DotAlgorithmPreset DotDimensionNumbers Precision PrecisionLike batch_matmul
            dot dot_general
        """,
        "plax.lax._elementwise": """
            RoundingMethod abs acos acosh add asin asinh atan atan2 atanh bitcast_convert_type
            bitwise_and bitwise_not bitwise_or bitwise_xor cbrt ceil clamp clz complex conj
            convert_element_type cos cosh div eq erf erf_inv erfc exp exp2 expm1 floor ge gt imag
            integer_pow is_finite le log log1p logistic lt max min mul mulhi ne neg nextafter
            population_count pow real reciprocal reduce_precision rem round rsqrt select select_n
            shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt square
            stop_gradient sub tan tanh
        """,
        "plax.lax._exchanges": """
            pbroadcast precv psend ragged_all_to_all
        """,
        "plax.lax._fft": """
            FftType fft
        """,
        "plax.lax._in_dim": """
            dynamic_index_in_dim dynamic_slice_in_dim dynamic_update_index_in_dim
            dynamic_update_slice_in_dim index_in_dim slice_in_dim
        """,
        "plax.lax._indexing": """
            GatherDimensionNumbers GatherScatterMode ScatterDimensionNumbers dynamic_slice
            dynamic_update_slice gather index_take scatter scatter_add scatter_max scatter_min
            scatter_mul scatter_sub
        """,
        "plax.lax._operands": """
            dtype
        """,
        "plax.lax._padding": """
            padtype_to_pads
        """,
        "plax.lax._ragged_dot": """
            RaggedDotDimensionNumbers ragged_dot ragged_dot_general
        """,
        "plax.lax._random_bits": """
            RandomAlgorithm rng_bit_generator rng_uniform
        """,
        "plax.lax._reduce_window": """
            reduce_window reduce_window_shape_tuple
        """,
        "plax.lax._reducer": """
            reduce
        """,
        "plax.lax._reductions": """
            argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum
            reduce_xor
        """,
        "plax.lax._scaled_dot": """
            scaled_dot
        """,
        "plax.lax._scan": """
            map scan
        """,
        "plax.lax._scatter_apply": """
            scatter_apply
        """,
        "plax.lax._shapes": """
            broadcast broadcast_in_dim broadcast_like broadcast_shapes broadcast_to_rank
            broadcasted_iota collapse concatenate empty expand_dims full full_like iota pad reshape
            rev slice split squeeze stack tile transpose unstack
        """,
        "plax.lax._solves": """
            custom_linear_solve custom_root
        """,
        "plax.lax._sort": """
            approx_max_k approx_min_k argsort sort sort_key_val top_k
        """,
        "plax.lax._special": """
            bessel_i0e bessel_i1e betainc digamma igamma igamma_grad_a igammac lgamma polygamma
            random_gamma_grad zeta
        """,
        "plax.lax._staging": """
            after_all create_token dce_sink shape_as_value stage
        """,
        "plax.lax._while": """
            fori_loop while_loop
        """,
    },
    "plax.lax.linalg": {
        "plax._linalg.compositions": """
            cholesky_update symmetric_product tridiagonal_solve
        """,
        "plax._linalg.factorisations": """
            EigImplementation EighImplementation SvdAlgorithm cholesky eig eigh lu
            lu_pivots_to_permutation qr schur svd triangular_solve
        """,
        "plax._linalg.polar": """
            qdwh
        """,
        "plax._linalg.reflections": """
            hessenberg householder_product ormqr tridiagonal
        """,
    },
    "plax.nn": {
        "plax.nn": """
            initializers
        """,
        "plax.nn._activations": """
            celu elu gelu glu hard_sigmoid hard_silu hard_swish hard_tanh identity leaky_relu
            log1mexp log_sigmoid mish relu relu6 selu sigmoid silu soft_sign softplus sparse_plus
            sparse_sigmoid squareplus swish tanh
        """,
        "plax.nn._attention": """
            dot_product_attention
        """,
        "plax.nn._averages": """
            logmeanexp standardize
        """,
        "plax.nn._microscaling": """
            get_scaled_dot_general_config scaled_dot_general scaled_matmul
        """,
        "plax.nn._softmax": """
            log_softmax logsumexp one_hot softmax
        """,
    },
    "plax.numpy": {
        "plax.numpy": """
            fft linalg
        """,
        "plax.numpy._arithmetic": """
            abs absolute add around ceil clip conj conjugate divide divmod float_power floor
            floor_divide fmod imag maximum minimum mod multiply negative positive pow power real
            reciprocal remainder round sign sqrt square subtract true_divide
        """,
        "plax.numpy._array_api": """
            __array_api_version__ __array_namespace_info__
        """,
        "plax.numpy._bessel": """
            i0
        """,
        "plax.numpy._calculus": """
            diff ediff1d gradient interp trapezoid unwrap
        """,
        "plax.numpy._choosing": """
            choose piecewise select
        """,
        "plax.numpy._constants": """
            ComplexWarning bool character complexfloating dtype e euler_gamma flexible floating
            generic inexact inf integer iterable nan ndarray newaxis number object_ pi signedinteger
            unsignedinteger
        """,
        "plax.numpy._convolve": """
            convolve correlate
        """,
        "plax.numpy._creation": """
            array asarray astype copy
        """,
        "plax.numpy._cumulative": """
            cumprod cumsum cumulative_prod cumulative_sum
        """,
        "plax.numpy._diagonals": """
            diag diag_indices diag_indices_from diagflat diagonal identity mask_indices trace tri
            tril_indices tril_indices_from triu_indices triu_indices_from
        """,
        "plax.numpy._dtypes": """
            can_cast finfo iinfo iscomplexobj isdtype isrealobj isscalar issubdtype promote_types
            result_type
        """,
        "plax.numpy._editing": """
            delete fill_diagonal index_add insert place put put_along_axis
        """,
        "plax.numpy._einsum": """
            einsum einsum_path
        """,
        "plax.numpy._exchange": """
            array_repr array_str from_dlpack frombuffer fromfile fromiter fromstring
            get_printoptions load printoptions save savez set_printoptions
        """,
        "plax.numpy._filled": """
            empty empty_like full full_like ones ones_like zeros zeros_like
        """,
        "plax.numpy._flat_indices": """
            ravel_multi_index unravel_index
        """,
        "plax.numpy._floats": """
            copysign fabs fix fmax fmin frexp heaviside ldexp modf nan_to_num nextafter rint signbit
            spacing trunc
        """,
        "plax.numpy._from_slices": """
            c_ index_exp mgrid ogrid r_ s_
        """,
        "plax.numpy._grids": """
            fromfunction indices ix_ meshgrid
        """,
        "plax.numpy._histograms": """
            bincount histogram histogram2d histogram_bin_edges histogramdd
        """,
        "plax.numpy._indexing": """
            index_select take take_along_axis
        """,
        "plax.numpy._integers": """
            bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or
            bitwise_right_shift bitwise_xor gcd invert lcm left_shift right_shift
        """,
        "plax.numpy._joining": """
            append block column_stack concat concatenate dstack hstack stack vstack
        """,
        "plax.numpy._logic": """
            equal greater greater_equal isclose iscomplex isfinite isinf isnan isneginf isposinf
            isreal less less_equal logical_and logical_not logical_or logical_xor not_equal where
        """,
        "plax.numpy._nan": """
            nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nansum
            nanvar
        """,
        "plax.numpy._nonzero": """
            argwhere compress extract flatnonzero nonzero trim_zeros
        """,
        "plax.numpy._packing": """
            packbits unpackbits
        """,
        "plax.numpy._padding": """
            pad
        """,
        "plax.numpy._polynomials": """
            polyadd polyder polydiv polyint polymul polysub polyval vander
        """,
        "plax.numpy._products": """
            cross dot inner kron matmul matvec outer tensordot vdot vecdot vecmat
        """,
        "plax.numpy._quantiles": """
            median nanmedian nanpercentile nanquantile percentile quantile
        """,
        "plax.numpy._ranges": """
            arange geomspace linspace logspace ndarange ndarange_like
        """,
        "plax.numpy._rearranging": """
            flip fliplr flipud repeat resize roll rollaxis rot90 tile
        """,
        "plax.numpy._reductions": """
            all allclose amax amin any argmax argmin array_equal array_equiv count_nonzero max mean
            min prod std sum var
        """,
        "plax.numpy._scalar_types": """
            bfloat16 bool_ cdouble complex128 complex64 complex_ csingle double float16 float32
            float4_e2m1fn float64 float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn
            float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float_ int16 int2 int32 int4
            int64 int8 int_ single uint uint16 uint2 uint32 uint4 uint64 uint8
        """,
        "plax.numpy._searching": """
            digitize searchsorted
        """,
        "plax.numpy._sets": """
            intersect1d isin setdiff1d setxor1d union1d unique unique_all unique_counts
            unique_inverse unique_values
        """,
        "plax.numpy._shapes": """
            atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_shapes broadcast_to
            expand_dims matrix_transpose moveaxis ndim permute_dims ravel reshape shape size squeeze
            swapaxes transpose
        """,
        "plax.numpy._sorting": """
            argpartition argsort lexsort partition sort sort_complex
        """,
        "plax.numpy._splitting": """
            array_split dsplit hsplit split unstack vsplit
        """,
        "plax.numpy._statistics": """
            average corrcoef cov ptp
        """,
        "plax.numpy._transcendental": """
            acos acosh angle arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan
            atan2 atanh cbrt cos cosh deg2rad degrees exp exp2 expm1 hypot log log10 log1p log2
            logaddexp logaddexp2 rad2deg radians sin sinc sinh tan tanh
        """,
        "plax.numpy._triangles": """
            eye tril triu
        """,
        "plax.numpy._ufunc": """
            frompyfunc ufunc
        """,
        "plax.numpy._vectorize": """
            apply_along_axis apply_over_axes vectorize
        """,
        "plax.numpy._windows": """
            bartlett blackman hamming hanning kaiser
        """,
        "plax.numpy.linalg._polynomials": """
            poly polyfit roots
        """,
    },
    "plax.numpy.linalg": {
        "plax.numpy.linalg._decompositions": """
            cholesky eig eigh eigvals eigvalsh qr svd svdvals
        """,
        "plax.numpy.linalg._determinants": """
            det slogdet
        """,
        "plax.numpy.linalg._norms": """
            matrix_norm norm vector_norm
        """,
        "plax.numpy.linalg._products": """
            cross diagonal matmul matrix_power matrix_transpose multi_dot outer tensordot trace
            vecdot
        """,
        "plax.numpy.linalg._rank": """
            cond lstsq matrix_rank pinv
        """,
        "plax.numpy.linalg._solving": """
            inv solve tensorinv tensorsolve
        """,
    },
    "plax.random": {
        "plax.random._choices": """
            categorical choice permutation
        """,
        "plax.random._continuous": """
            cauchy double_sided_maxwell exponential gumbel laplace logistic lognormal maxwell normal
            pareto rand rand_like randn randn_like rayleigh triangular uniform wald weibull_min
        """,
        "plax.random._counts": """
            binomial multinomial poisson
        """,
        "plax.random._discrete": """
            bernoulli bits geometric rademacher randint
        """,
        "plax.random._gamma": """
            ball beta chisquare dirichlet f gamma generalized_normal loggamma t
        """,
        "plax.random._keys": """
            PRNGKey clone fold_in key key_data key_dtype key_impl split wrap_key_data
        """,
        "plax.random._multivariate": """
            multivariate_normal orthogonal
        """,
        "plax.random._truncated": """
            truncated_normal
        """,
    },
    "plax.scipy": {
        "plax.scipy": """
            cluster fft integrate interpolate linalg ndimage optimize signal sparse spatial special
            stats
        """,
    },
    "plax.scipy.linalg": {
        "plax.scipy.linalg._decompositions": """
            cho_factor cholesky eigh eigh_tridiagonal hessenberg lu lu_factor polar qr qr_multiply
            schur svd
        """,
        "plax.scipy.linalg._functions": """
            expm expm_frechet solve_sylvester sqrtm
        """,
        "plax.scipy.linalg._schur_parlett": """
            funm rsf2csf
        """,
        "plax.scipy.linalg._solving": """
            cho_solve det inv lu_solve solve solve_triangular
        """,
        "plax.scipy.linalg._special": """
            block_diag circulant companion convolution_matrix dft fiedler fiedler_companion hadamard
            hankel helmert hilbert invhilbert invpascal leslie pascal toeplitz
        """,
    },
    "plax.scipy.signal": {
        "plax.scipy.signal._convolution": """
            convolve convolve2d correlate correlate2d fftconvolve
        """,
        "plax.scipy.signal._detrend": """
            detrend
        """,
        "plax.scipy.signal._spectra": """
            csd istft stft welch
        """,
    },
    "plax.scipy.special": {
        "plax.scipy.special._bessel": """
            bessel_jn i0 i0e i1 i1e
        """,
        "plax.scipy.special._faddeeva": """
            dawsn erfcx fresnel wofz
        """,
        "plax.scipy.special._gamma": """
            beta betainc betaincc betaln comb digamma factorial gamma gammainc gammaincc gammaln
            gammasgn loggamma multigammaln poch polygamma
        """,
        "plax.scipy.special._integrals": """
            exp1 expi expn owens_t sici spence
        """,
        "plax.scipy.special._logarithms": """
            boxcox boxcox1p entr expit kl_div log_softmax logit logsumexp rel_entr softmax xlog1py
            xlogy
        """,
        "plax.scipy.special._normal": """
            erf erfc erfinv log_ndtr ndtr ndtri
        """,
        "plax.scipy.special._series": """
            bernoulli hyp1f1 hyp2f1 zeta
        """,
        "plax.scipy.special._spherical_harmonics": """
            sph_harm_y
        """,
    },
    "plax.scipy.stats": {
        "plax.scipy.stats._continuous": """
            beta cauchy chi2 expon gamma gennorm gumbel_l gumbel_r laplace logistic norm pareto t
            truncnorm uniform vonmises wrapcauchy
        """,
        "plax.scipy.stats._discrete": """
            bernoulli betabinom binom geom nbinom poisson
        """,
        "plax.scipy.stats._kde": """
            gaussian_kde
        """,
        "plax.scipy.stats._multivariate": """
            dirichlet multinomial multivariate_normal
        """,
        "plax.scipy.stats._samples": """
            mode rankdata sem
        """,
    },
}
