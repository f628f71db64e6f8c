# Compiles a target's sources eight at a time, within each folder. That takes a third of the time,
# most of which goes into the standard headers. So the names in a folder's files must not clash.
function(tenon_join_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TENON_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${source})
    cmake_path(GET path PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} folder)
    list(LENGTH taken_${folder} count)
    list(APPEND taken_${folder} ${source})
    math(EXPR batch "${count} / 8")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_${batch})
  endforeach()
endfunction()
