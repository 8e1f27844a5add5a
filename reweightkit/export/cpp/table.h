using Doubles = std::vector<double>;
constexpr double missing = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

// ROOT's interpreter makes std::isnan a call to the C library.
inline bool is_nan(double x) { return x != x; }

// The model's numbers, in the order in which the constructors below ask for them. They are text,
// which compiles far faster than an array: each is its bits in hexadecimal, less trailing zeros.
class Table {
 public:
  explicit Table(const char* const* lines) : line_(lines), at_(*lines) {}

  double number() {
    if (!*at_) at_ = *++line_;
    std::uint64_t bits = 0;
    for (int shift = 60; *at_ != ' '; shift -= 4, ++at_)
      bits |= static_cast<std::uint64_t>(*at_ <= '9' ? *at_ - '0' : *at_ - 'a' + 10) << shift;
    ++at_;
    double value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }
  std::size_t index() { return static_cast<std::size_t>(number()); }
  bool flag() { return number() != 0; }

  // A count, and as many items.
  template <class Item>
  std::vector<Item> list() {
    std::vector<Item> items;
    for (std::size_t left = index(); left; --left) {
      if constexpr (std::is_same_v<Item, double>) items.push_back(number());
      else if constexpr (std::is_same_v<Item, Doubles>) items.push_back(list<double>());
      else items.emplace_back(*this);
    }
    return items;
  }

 private:
  const char* const* line_;
  const char* at_;
};

struct Event {
  const double* x;  // the features
  Doubles category;
  int fold;  // the one that never saw it, or -1 for the average of all
  double draw = 0;  // between 0 and 1, from its key
  std::uint64_t key = 0;
};

struct Outcome {
  double value;
  int status;
  Doubles replicas;
};

// The last of `count` rising numbers that lies at or below x, or else the first. ROOT's interpreter
// pays dearly for each branch and each turn of a loop, so here and in other hot code there are few.
inline std::size_t search(const double* rising, std::size_t count, double x) {
  std::size_t k = 0;
  const auto halve = [&] {
    const std::size_t half = count / 2;
    k += half * !(x < rising[k + half]);
    count -= half;
  };
  while (count > 1) halve(), halve(), halve(), halve();
  return k;
}

// How many of the rising numbers lie at or below x; all of them for NaN.
inline std::size_t rank(const Doubles& rising, double x) {
  if (rising.empty()) return 0;
  const std::size_t k = search(rising.data(), rising.size(), x);
  return k + !(x < rising[k]);
}

struct Categories {
  std::vector<Doubles> values;
  explicit Categories(Table& t) : values(t.list<Doubles>()) {}

  std::size_t find(const Doubles& category) const {
    for (std::size_t part = 0; part < values.size(); ++part)
      if (values[part] == category) return part;
    std::string text = std::string(model_name) + " was not trained on the category";
    for (std::size_t k = 0; k < category.size(); ++k) {
      char number[32];
      std::snprintf(number, sizeof number, "%.15g", category[k]);
      text += std::string(k ? ", " : " ") + category_names[k] + " = " + number;
    }
    throw std::domain_error(text);
  }
};
