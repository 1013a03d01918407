#include "report/chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "report/html.hpp"

namespace tenon::report {
namespace {

constexpr int width = 480, height = 250;
constexpr int left = 62, right = width - 14, top = 10, bottom = height - 38;
constexpr size_t most_dots = 40;
constexpr size_t colours = 6;  // --s0 and so on, in the page's style

struct Scale {
  double from, to;  // in pixels
  double low = HUGE_VAL, high = -HUGE_VAL;
  double step = 1;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  // About five steps of 1, 2 or 5 times a power of ten.
  void choose_step(double least) {
    const double rough = std::max({(high - low) / 6, std::abs(high) * 1e-4, least});
    const double power = std::pow(10, std::floor(std::log10(rough)));
    for (const double factor : {10, 5, 2, 1})
      step = factor * power >= rough ? factor * power : step;
    if (high - low < step) high = low + step;
  }

  void widen_to_steps() {
    low = std::floor(low / step + 1e-9) * step;
    high = std::ceil(high / step - 1e-9) * step;
  }

  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> values;
    for (auto i = std::llround(std::ceil(low / step - 1e-9));
         static_cast<double>(i) <= high / step + 1e-9; ++i) {
      values.push_back(static_cast<double>(i) * step);
    }
    return values;
  }

  double operator()(double value) const {
    return from + (value - low) / (high - low) * (to - from);
  }
};

std::string grid(const Scale& x, const Scale& y, const Axes& axes) {
  std::string svg = fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)",
                                (left + right) / 2, height - 4, escaped(axes.x_name));
  for (const double tick : x.ticks()) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{:g}</text>)", x(tick),
                       bottom + 17, tick);
  }
  for (const double tick : y.ticks()) {
    svg += fmt::format(
        R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/><text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4:g}{5}</text>)",
        left, right, y(tick), left - 8, tick, escaped(axes.y_unit));
  }
  return svg;
}

std::string line(const Series& series, const Scale& x, const Scale& y, const Axes& axes) {
  std::string path;
  std::string dots;
  bool drawing = false;
  for (const auto& [at, value] : series.points) {
    const bool was_drawing = std::exchange(drawing, std::isfinite(value));
    if (!drawing) continue;
    path += fmt::format("{}{:.1f} {:.1f}", was_drawing ? 'L' : 'M', x(at), y(value));
    if (series.points.size() > most_dots) continue;
    dots += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{} {:.4g}: {:.4g}{}</title></circle>)",
        x(at), y(value), escaped(axes.x_name), at, value, escaped(axes.y_unit));
  }
  return fmt::format(R"(<path d="{}"/>{})", path, dots);
}

}  // namespace

std::string chart(const std::vector<Series>& all, const Axes& axes) {
  Scale x{left, right};
  Scale y{bottom, top};
  for (const Series& series : all) {
    for (const Series::Point& point : series.points) {
      if (!std::isfinite(point.y)) continue;
      x.include(point.x);
      y.include(point.y);
    }
  }
  if (x.low > x.high) return "";
  if (axes.from_zero) y.include(0);
  x.choose_step(1);
  y.choose_step(1e-9);
  y.widen_to_steps();

  std::string legend;
  std::string svg = grid(x, y, axes);
  for (size_t i = 0; i < all.size(); ++i) {
    const std::string colour = fmt::format("style=\"color: var(--s{})\"", i % colours);
    legend += fmt::format("<span {}>● {}</span>", colour, escaped(all[i].name));
    svg += fmt::format("\n<g {}>{}</g>", colour, line(all[i], x, y, axes));
  }
  return fmt::format("<div class=legend>{}</div><svg viewBox=\"0 0 {} {}\" role=img>{}</svg>\n",
                     legend, width, height, svg);
}

}  // namespace tenon::report
