gtest = dependency('gtest', main: true, required: get_option('tests'))
gmock = dependency('gmock', required: get_option('tests'))
if not gtest.found() or not gmock.found()
  subdir_done()
endif

test_support = declare_dependency(include_directories: '.', dependencies: [conformance, gmock, gtest])

subdir('backends')
