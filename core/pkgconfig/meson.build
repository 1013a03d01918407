# Plugins link nothing of Tenon's, so these name only headers. One file serves the build tree; the
# other is installed, and finds the headers from wherever the installation has been moved.
configure_file(
  input: 'tenon.pc.in',
  output: 'tenon.pc',
  configuration: {
    'version': meson.project_version(),
    'headers': meson.project_source_root() / 'core/include',
  },
)

to_prefix = '${pcfiledir}/..'
foreach _ : get_option('libdir').split('/')
  to_prefix = to_prefix / '..'
endforeach
install_data(
  configure_file(
    input: 'tenon.pc.in',
    output: 'installed.pc.txt',
    configuration: {
      'version': meson.project_version(),
      'headers': to_prefix / get_option('includedir'),
    },
  ),
  rename: 'tenon.pc',
  install_dir: get_option('libdir') / 'pkgconfig',
)
