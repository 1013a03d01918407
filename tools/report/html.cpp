#include "report/html.hpp"

#include <fmt/core.h>

#include <fstream>

namespace tenon::report {
namespace {

constexpr const char* signature = R"(<!doctype html><meta name="generator" content="Tenon)";

constexpr const char* style = R"(
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2128; --faint: #5b6570; --rule: #e2e6ea;
  --s0: #1f6fd0; --s1: #d1590c; --s2: #17845a; --s3: #9350c7; --s4: #8a6d00; --s5: #c23372 }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14181d; --ink: #e4e8ec; --faint: #9aa4af; --rule: #2d343c;
    --s0: #62a4f5; --s1: #f59a57; --s2: #4cc795; --s3: #c294ee; --s4: #d9bb45; --s5: #f07aac } }
body { background: var(--paper); color: var(--ink); font: 15px/1.5 system-ui, sans-serif;
  max-width: 64em; margin: 0 auto; padding: 1.5em; overflow-wrap: anywhere }
h1 { font-size: 1.5em; margin: 0 } h2, summary { font-size: 1.1em; font-weight: 600; margin: 1.4em 0 .5em }
p, small, th, figcaption { color: var(--faint) } p { margin: .2em 0 } a { color: var(--s0) }
.row { display: flex; flex-wrap: wrap; gap: 0 2.5em } .row > * { flex: 1 1 24em; min-width: 0 }
.headline { display: flex; flex-wrap: wrap; gap: .5em 3em; margin-top: 1em }
.headline b { display: block; font-size: 1.7em; line-height: 1.3 }
.scroll, pre { overflow-x: auto; overflow-wrap: normal } summary { cursor: pointer }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em 1.2em .25em 0; text-align: left; border-bottom: 1px solid var(--rule) }
th { font-weight: 400 } .r { text-align: right; white-space: nowrap }
.matrix { font-size: .85em; width: 100% } .matrix td { min-width: 2.5em }
.matrix td, .matrix th { padding: .35em .2em; text-align: center; border: 0 }
svg { width: 100%; font-size: 12px } svg text { fill: var(--faint) } svg line { stroke: var(--rule) }
svg path { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round } circle { fill: currentColor }
svg g:nth-of-type(even) path { stroke-dasharray: 7 5 } /* so that lines which agree both show */
.legend span { margin-right: 1.2em }
.pictures { display: grid; grid-template-columns: repeat(auto-fill, minmax(4.2em, 1fr)); gap: .5em }
figure { margin: 0; font-size: .8em; text-align: center } img { width: 100%; display: block; image-rendering: pixelated }
)";

}  // namespace

std::string escaped(const std::string& text) {
  std::string html;
  for (const char c : text) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    html += special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return html;
}

std::string page(const std::string& title, const std::string& html) {
  return fmt::format(R"({4} {0}">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{1}</title>
<style>{2}</style>
<h1>{1}</h1>
{3})",
                     TENON_VERSION, escaped(title), style, html, signature);
}

bool is_foreign(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return std::filesystem::exists(std::filesystem::symlink_status(file)) &&
         !line.starts_with(signature);
}

std::string section(const std::string& title, const std::string& html) {
  return html.empty() ? ""
                      : fmt::format("<section><h2>{}</h2>\n{}</section>\n", escaped(title), html);
}

std::string folded(const std::string& title, const std::string& html) {
  return fmt::format("<details><summary>{}</summary>\n{}</details>\n", escaped(title), html);
}

std::string table(const std::vector<std::vector<std::string>>& rows, const std::string& alignment) {
  std::string html;
  for (const auto& row : rows) {
    const char* tag = html.empty() ? "th" : "td";
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i)
      html += fmt::format("<{} class={}>{}", tag, alignment.at(i), escaped(row[i]));
    html += "\n";
  }
  return "<div class=scroll><table>" + html + "</table></div>\n";
}

std::string headline(const std::vector<Figure>& figures) {
  std::string html;
  for (const auto& [value, caption] : figures) {
    html += fmt::format("<div><b>{}</b><small>{}</small></div>", escaped(value), escaped(caption));
  }
  return "<div class=headline>" + html + "</div>\n";
}

}  // namespace tenon::report
