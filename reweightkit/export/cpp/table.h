using Doubles = std::vector<double>;
constexpr double missing = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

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
};

struct Outcome {
  double value;
  int status;
  Doubles replicas;
};

// How many of the rising numbers lie at or below x; all of them for NaN.
inline std::size_t rank(const Doubles& rising, double x) {
  const auto above = std::upper_bound(rising.begin(), rising.end(), x);
  return static_cast<std::size_t>(above - rising.begin());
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
