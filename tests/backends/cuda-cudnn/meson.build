# The emulation is written against NVIDIA's headers, so these tests need them too.
if cuda_missing != ''
  message('Skipping the tests of cuda-cudnn, which is not built')
  subdir_done()
endif

cuda_emulation = declare_dependency(
  link_whole: static_library(
    'cuda-emulation',
    'emulation/cublas.cpp',
    'emulation/cudart.cpp',
    'emulation/cudnn.cpp',
    'emulation/kernels.cpp',
    'emulation/library.cpp',
    dependencies: cuda_headers,
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
  link_with: cuda_host_code,
  dependencies: [cuda_headers, dependency('threads')],
)

# For the suites that every backend goes through.
cuda_emulated_plugin = shared_library(
  'tenon-backend-cuda-emulated',
  'emulation/plugin.cpp',
  dependencies: cuda_emulation,
  name_prefix: '',
  gnu_symbol_visibility: 'hidden',
  link_args: plugin_link_args,
  link_depends: plugin_map,
)

cuda_gtest = [dependency('gmock'), dependency('gtest', main: true)]

test(
  'cuda-cudnn',
  executable(
    'cuda-cudnn-test',
    'failure_test.cpp',
    'plan_test.cpp',
    'sketch.cpp',
    dependencies: [cuda_emulation, core, cuda_gtest],
  ),
  depends: backend_plugins,
  protocol: 'gtest',
)

# A program of its own: it links the real runtime, whose names the emulation has taken.
test(
  'cuda-cudnn-libraries',
  executable('cuda-cudnn-library-test', 'library_test.cpp', dependencies: [cuda_machine, cuda_gtest]),
  protocol: 'gtest',
)
