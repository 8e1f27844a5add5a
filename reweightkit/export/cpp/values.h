// The expression language. Arithmetic is in doubles, integers keep all their 64 bits where they
// can, and what is computed from a missing value is missing.
enum class Type { boolean, integer, small_unsigned, large_unsigned, real };

struct Number {
  double value;        // NaN if missing
  std::uint64_t bits;  // of all but a real
  Type type;
  bool nullable;  // whether it can be missing in any event at all
  bool constant;

  bool absent() const { return is_nan(value); }
  bool holds() const { return value != 0 && !absent(); }
  bool is_real() const { return type == Type::real; }
  bool is_large() const { return type == Type::large_unsigned; }
  bool negative() const { return !is_large() && bits >> 63; }
  std::uint64_t magnitude() const { return negative() ? 0 - bits : bits; }
  Type wide_type() const { return is_large() ? type : Type::integer; }
};

// A number that the compiler knows to be boolean: a list of these is a mask, not a list of indices.
struct Condition : Number {};

inline Number real(double value) { return {value, 0, Type::real, true, false}; }

inline Number exact(std::uint64_t bits, Type type, bool nullable = false, bool absent = false) {
  const double value = type == Type::large_unsigned
                           ? static_cast<double>(bits)
                           : static_cast<double>(static_cast<std::int64_t>(bits));
  return {absent ? missing : value, bits, type, nullable, false};
}

// The result of an operation that is missing if either side is.
inline Number exact_of(std::uint64_t bits, Type type, Number a, Number b) {
  return exact(bits, type, a.nullable || b.nullable, a.absent() || b.absent());
}

inline Number constant(Number n) { return {n.value, n.bits, n.type, n.absent(), true}; }

inline std::uint64_t to_bits(double whole) {
  return whole < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(whole))
                   : static_cast<std::uint64_t>(whole);
}

// A constant such as 1e18 as the integer that it is.
inline Number whole_constant(Number n) {
  const double x = n.value;
  if (!n.constant || !n.is_real() || x != std::trunc(x) || x < -0x1p63 || x >= 0x1p64) return n;
  return constant(exact(to_bits(x), x < 0x1p63 ? Type::integer : Type::large_unsigned));
}

[[noreturn]] inline void refuse(const char* cause) {
  throw std::domain_error(std::string(model_name) + ": " + cause);
}

inline Number whole(Number n) {
  n = whole_constant(n);
  if (!n.is_real()) return n;
  if (!std::isfinite(n.value)) return exact(0, Type::integer, true, true);
  if (n.value != std::trunc(n.value) || std::abs(n.value) >= 0x1p53)
    refuse("%, bit operators and indices need whole numbers, below 2^53 if they are computed");
  return exact(to_bits(n.value), Type::integer, true);
}

inline Number negate(Number a) { return real(-a.value); }
inline Number add(Number a, Number b) { return real(a.value + b.value); }
inline Number subtract(Number a, Number b) { return real(a.value - b.value); }
inline Number divide(Number a, Number b) { return real(a.value / b.value); }
inline double times(double a, double b) {
  volatile double product = a * b;  // rounded now, not fused with an addition
  return product;
}
inline Number multiply(Number a, Number b) {
  if (a.type != Type::boolean || b.type != Type::boolean) return real(times(a.value, b.value));
  return exact_of(a.bits & b.bits, Type::boolean, a, b);
}

inline Condition logical_not(Number a) { return {exact_of(!a.holds(), Type::boolean, a, a)}; }
inline Condition logical_or(Number a, Number b) {
  const bool holds = a.holds() || b.holds();
  const bool absent = !holds && (a.absent() || b.absent());
  return {exact(holds, Type::boolean, a.nullable || b.nullable, absent)};
}
inline Condition logical_and(Number a, Number b) {
  return logical_not(logical_or(logical_not(a), logical_not(b)));
}

inline bool below(Number a, Number b) {
  if (!(a.is_real() && b.is_real())) {
    const Number x = whole_constant(a), y = whole_constant(b);
    // A real constant is taken as an integer only if the other side's type can hold it.
    const bool fits = a.is_real() ? !x.is_large() || b.is_large()
                                  : !b.is_real() || !y.is_large() || a.is_large();
    if (fits && !x.is_real() && !y.is_real())
      return x.negative() != y.negative() ? x.negative() : x.bits < y.bits;
  }
  return a.value < b.value;
}
inline Condition less(Number a, Number b) { return {exact_of(below(a, b), Type::boolean, a, b)}; }
inline Condition greater(Number a, Number b) { return less(b, a); }
inline Condition at_most(Number a, Number b) { return logical_not(less(b, a)); }
inline Condition at_least(Number a, Number b) { return logical_not(less(a, b)); }
inline Condition unequal(Number a, Number b) { return logical_or(less(a, b), less(b, a)); }
inline Condition equal(Number a, Number b) { return logical_not(unequal(a, b)); }

// An integer result that its right side may leave undefined.
inline Number partial(std::uint64_t bits, Number a, Number b, bool defined) {
  const bool nullable = a.nullable || b.nullable || !(b.constant && defined);
  return exact(bits, a.wide_type(), nullable, a.absent() || b.absent() || !defined);
}

inline Number modulo(Number left, Number right) {
  const Number a = whole(left), b = whole(right);
  const std::uint64_t size = b.bits ? a.magnitude() % b.magnitude() : 0;
  return partial(a.negative() ? 0 - size : size, a, b, b.bits != 0);
}

inline Number shift_left(Number left, Number right) {
  const Number a = whole(left), b = whole(right);
  return partial(b.bits < 64 ? a.bits << b.bits : 0, a, b, !b.negative());
}

inline Number shift_right(Number left, Number right) {
  const Number a = whole(left), b = whole(right);
  const std::uint64_t sign = a.negative() ? ~std::uint64_t{0} : 0;
  return partial(sign ^ (b.bits < 64 ? (sign ^ a.bits) >> b.bits : 0), a, b, !b.negative());
}

template <bool both>
Number bitwise(Number left, Number right) {
  if (left.type == Type::boolean && right.type == Type::boolean)
    return both ? logical_and(left, right) : logical_or(left, right);
  const Number a = whole(left), b = whole(right);
  const Type type = a.is_large() ? a.type : b.wide_type();
  return exact_of(both ? a.bits & b.bits : a.bits | b.bits, type, a, b);
}

// One of a and b, as a type that loses nothing of either, or else as a real.
inline Number either(bool first, Number a, Number b, bool nullable, bool absent) {
  const auto natural = [](Number n) {
    return n.type != Type::integer || (n.constant && !n.negative());
  };
  const Number chosen = first ? a : b;
  const bool mixed = a.is_large() != b.is_large();
  if (a.is_real() || b.is_real() || (mixed && !(natural(a) && natural(b))))
    return real(absent ? missing : chosen.value);
  const bool boolean = a.type == Type::boolean && b.type == Type::boolean;
  const Type type = boolean ? a.type : mixed ? Type::large_unsigned : a.wide_type();
  return exact(chosen.bits, type, nullable, absent || chosen.absent());
}

inline Number choose(Number test, Number a, Number b) {
  return either(test.holds(), a, b, test.nullable || a.nullable || b.nullable, test.absent());
}

inline Number alternative(Number a, Number b) {
  return either(!a.absent(), a, b, b.nullable, false);
}
