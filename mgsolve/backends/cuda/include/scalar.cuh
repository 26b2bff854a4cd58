// The element type T, which SCALAR names, and the operations that real and complex numbers share.

// Laid out as NumPy's. Having our own keeps every template free of headers, and quick to compile.
template <class R> struct alignas(2 * sizeof(R)) complex {
    R re, im;

    complex() = default;
    complex(R re, R im = 0) : re(re), im(im) {}

    friend complex operator-(complex x) { return {-x.re, -x.im}; }
    friend complex operator+(complex x, complex y) { return {x.re + y.re, x.im + y.im}; }
    friend complex operator-(complex x, complex y) { return {x.re - y.re, x.im - y.im}; }
    friend complex operator*(complex x, R y) { return {x.re * y, x.im * y}; }
    friend complex operator*(complex x, complex y) {
        return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
    }
    friend complex operator/(complex x, R y) { return {x.re / y, x.im / y}; }
    friend complex operator/(complex x, complex y) {
        const R size = fmax(fabs(y.re), fabs(y.im));
        const complex unit = y / size;
        return x / size * complex(unit.re, -unit.im) / (unit.re * unit.re + unit.im * unit.im);
    }
    friend bool operator==(complex x, complex y) { return x.re == y.re && x.im == y.im; }
    friend bool operator!=(complex x, complex y) { return !(x == y); }
    void operator+=(complex y) { *this = *this + y; }
    void operator-=(complex y) { *this = *this - y; }
};

template <class R> R real_of(R x) { return x; }
template <class R> R real_of(complex<R> x) { return x.re; }

template <class R> R imag_of(R x) { return 0; }
template <class R> R imag_of(complex<R> x) { return x.im; }

template <class R> R conjugate(R x) { return x; }
template <class R> complex<R> conjugate(complex<R> x) { return {x.re, -x.im}; }

// z + x y, in fused multiply-adds.
template <class R> R add_product(R z, R x, R y) { return fma(x, y, z); }
template <class R> complex<R> add_product(complex<R> z, complex<R> x, complex<R> y) {
    return {fma(-x.im, y.im, fma(x.re, y.re, z.re)), fma(x.im, y.re, fma(x.re, y.im, z.im))};
}

typedef SCALAR T;
typedef decltype(real_of(T())) Real;

constexpr bool IS_COMPLEX = sizeof(T) > sizeof(Real), IS_SINGLE = sizeof(Real) == 4;
constexpr Real EPS = IS_SINGLE ? 0x1p-23 : 0x1p-52;

bool is_finite(T x) { return isfinite(real_of(x)) && isfinite(imag_of(x)); }

Real squared(T x) {
    const Real square = real_of(x) * real_of(x);
    return IS_COMPLEX ? fma(imag_of(x), imag_of(x), square) : square;
}

double magnitude(T x) {
    return IS_COMPLEX ? hypot((double)real_of(x), (double)imag_of(x)) : fabs((double)real_of(x));
}

// The size by which LAPACK chooses a pivot.
Real pivot_size(T x) { return IS_COMPLEX ? fabs(real_of(x)) + fabs(imag_of(x)) : fabs(real_of(x)); }

// A number from its two parts. A real E drops the second.
template <class E> E from_parts(Real re, Real im) {
    if constexpr (sizeof(E) > sizeof(Real)) return E(re, im);
    else return re;
}

// NaN, in both parts if E has two.
template <class E> E missing() { return E(Real(__int_as_float(0x7fffffff))) * E(Real(1)); }

// The exponent as it is stored: 0 for zero and subnormals, and NO_EXPONENT for NaN and inf.
constexpr int EXPONENT_BIAS = IS_SINGLE ? 127 : 1023, NO_EXPONENT = 2 * EXPONENT_BIAS + 1;

int stored_exponent(float x) { return __float_as_int(x) >> 23 & 0xff; }
int stored_exponent(double x) { return __double2hiint(x) >> 20 & 0x7ff; }
template <class R> int stored_exponent(complex<R> x) {
    return max(stored_exponent(x.re), stored_exponent(x.im));
}

// 2 ^ exponent, which must be a normal number.
Real power_of_two(int exponent) {
    if constexpr (IS_SINGLE) return __int_as_float((exponent + EXPONENT_BIAS) << 23);
    else return __hiloint2double((exponent + EXPONENT_BIAS) << 20, 0);
}

// 1 / x and 1 / √x to the last bit or so, for a normal x whose result is normal too. They refine
// the hardware's estimates. CUDA's own also serve other x, by a branch that stalls a chain of them.
float reciprocal(float x) {
    float y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return fma(fma(-x, y, 1.0f), y, y);
}
double reciprocal(double x) {
    double y;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));
    const double error = fma(-x, y, 1.0);
    return fma(fma(error, error, error), y, y);
}
float inverse_root(float x) {
    float y;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return fma(fma(-x * y, y, 1.0f), 0.5f * y, y);
}
double inverse_root(double x) {
    double y;
    asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));
    const double error = fma(-x * y, y, 1.0);
    return fma(fma(error, 0.375, 0.5), error * y, y);
}

// √x from that, exact where x is a square.
Real root(Real x, Real inverse) {
    const Real y = x * inverse;
    return fma(fma(-y, y, x), Real(0.5) * inverse, y);
}

// Multiplication by a power of two, which may be too large for one number.
struct Scale {
    Real first, second;

    Scale(int exponent)
        : first(power_of_two(exponent / 2)), second(power_of_two(exponent - exponent / 2)) {}

    template <class E> E operator()(E x) const { return x * first * second; }
};
