# Finds CUDA and cuDNN. Either `cuda_missing` gives the reason and the remedy, or it is empty and
# nvcc, nvcc_version, cuda_include_args and cuda_libraries (a folder) are set.
#
# This looks for files instead of using compiler checks, whose answers Meson remembers: what is
# installed later must be noticed on reconfiguring.
fs = import('fs')

cuda_homes = []
if get_option('cuda').disabled()
  cuda_missing = 'it was turned off: configure with -Dcuda=auto'
elif get_option('toolkit') != ''
  cuda_homes = [get_option('toolkit')]
  cuda_missing = 'there is no bin/nvcc in @0@: set CUDA_HOME to a CUDA toolkit and build again'.format(
    cuda_homes[0],
  )
else
  nvcc_on_path = find_program('nvcc', required: false)
  if nvcc_on_path.found()
    cuda_homes += fs.parent(fs.parent(nvcc_on_path.full_path()))
  endif
  cuda_homes += '/usr/local/cuda'
  cuda_missing = 'nvcc is neither on PATH nor in /usr/local/cuda: install CUDA 12 or newer and cuDNN 9, or set CUDA_HOME, and build again'
endif

multiarch = host_machine.cpu() + '-linux-gnu'
cuda_target = 'targets' / host_machine.cpu() + '-linux'

foreach home : cuda_homes
  nvcc = home / 'bin/nvcc'
  if not fs.is_file(nvcc)
    continue
  endif

  # NVIDIA's installers, conda and the distributions each have their own layout.
  toolkit_headers = [home / 'include', home / cuda_target / 'include']
  system_headers = ['/usr/local/include', '/usr/include', '/usr/include' / multiarch]
  folder_of = {}
  foreach file, folders : {
    'cuda_runtime_api.h': toolkit_headers,
    'cublasLt.h': toolkit_headers,
    'libcudart_static.a': [
      home / 'lib64', home / cuda_target / 'lib', home / 'lib', home / 'lib' / multiarch,
    ],
    'cudnn_cnn.h': toolkit_headers + system_headers,  # cuDNN 8 has no such header
  }
    foreach folder : folders
      if file not in folder_of and fs.is_file(folder / file)
        folder_of += {file: folder}
      endif
    endforeach
  endforeach

  nvcc_banner = run_command(nvcc, '--version', check: false).stdout()
  nvcc_version = nvcc_banner.split('release ')[-1].split(',')[0]
  if not nvcc_version.version_compare('>=12')
    cuda_missing = '@0@ is older than CUDA 12: install a newer toolkit, set CUDA_HOME and build again'.format(nvcc)
  elif not ('cuda_runtime_api.h' in folder_of and 'cublasLt.h' in folder_of and 'libcudart_static.a' in folder_of)
    cuda_missing = 'the toolkit in @0@ lacks the development files of cudart or cuBLAS: install them and build again'.format(home)
  elif 'cudnn_cnn.h' not in folder_of
    cuda_missing = 'the headers of cuDNN 9 are neither in @0@ nor in the system folders: install cuDNN 9 and build again'.format(home)
  elif run_command(nvcc, '-E', '-x', 'cu', '/dev/null', check: false).returncode() != 0
    cuda_missing = '@0@ does not accept the host compiler: name one that it supports, as in NVCC_PREPEND_FLAGS=-ccbin=g++-12, and build again'.format(nvcc)
  else
    cuda_missing = ''
    cuda_libraries = folder_of['libcudart_static.a']
    cuda_include_args = []
    foreach header : ['cuda_runtime_api.h', 'cublasLt.h', 'cudnn_cnn.h']
      if folder_of[header] not in system_headers
        cuda_include_args += '-isystem' + folder_of[header]
      endif
    endforeach
    break
  endif
endforeach

if cuda_missing != '' and get_option('cuda').enabled()
  error('cuda-cudnn cannot be built, because ' + cuda_missing)
endif
summary('cuda-cudnn', cuda_missing == '' ? 'CUDA ' + nvcc_version : 'not built, because ' + cuda_missing)
