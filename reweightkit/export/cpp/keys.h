// A hash of an event's identity, or of its raw values, which decides its fold.
class Key {
 public:
  // A branch, whatever its type, by its value as a double; a list by the sum of its hashes.
  template <class Value>
  void add_branch(const Value& value) {
    std::uint64_t word = 0;
    for_all(value, [&](double x) {
      const std::uint64_t bits = is_nan(x) ? 0x7FF8000000000000u : x == 0 ? 0 : bits_of(x);
      word += depth<Value> ? absorb(0, bits) : bits;
    });
    key_ = absorb(key_, word);
  }

  // A large integer keeps its last digits, which a double would lose.
  void add_branch(Number n) {
    const double last = static_cast<double>(n.magnitude() % (std::uint64_t{1} << 53));
    add_branch<Number>(n.is_real() ? n : real(n.negative() ? -last : last));
  }

  // A part of the event_id, which hashes alike as an integer and as a real.
  void add_id(Number n) {
    const bool is_whole = std::abs(n.value) < 0x1p63 && n.value == std::trunc(n.value);
    if (!n.is_real() && !n.nullable) key_ = absorb(key_, n.bits);
    else key_ = absorb(key_, is_whole ? to_bits(n.value) : bits_of(n.value));
  }

  void add_bits(std::uint64_t word) { key_ = absorb(key_, word); }
  std::uint64_t bits() const { return key_; }

  double uniform(std::uint64_t seed, std::uint64_t salt = 1) const {
    const std::uint64_t salted = absorb(key_, absorb(absorb(0, seed), salt));
    return static_cast<double>(salted >> 11) * 0x1p-53;
  }

  int fold(int folds, std::uint64_t seed) const { return static_cast<int>(uniform(seed) * folds); }

 private:
  static std::uint64_t bits_of(double x) {
    std::uint64_t bits;
    std::memcpy(&bits, &x, sizeof bits);
    return bits;
  }

  static std::uint64_t absorb(std::uint64_t key, std::uint64_t word) {  // SplitMix64
    std::uint64_t z = (key + 0x9E3779B97F4A7C15u) ^ word;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return z ^ (z >> 31);
  }

  std::uint64_t key_ = 0;
};
