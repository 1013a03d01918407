nvml_plugin = shared_library(
  'tenon-monitor-nvml',
  'nvml.c',
  dependencies: [public_headers, dependency('dl')],
  name_prefix: '',
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: get_option('libdir') / 'tenon',
)

# In the build tree, that folder is the backends'.
run_command('ln', '-sf', nvml_plugin.full_path(), meson.project_build_root() / 'backends', check: true)
