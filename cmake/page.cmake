# Writes page.inc: the page of `tenon inspect --html`, with its style and scripts, as a C++ string.
block()
  set(page ${PROJECT_SOURCE_DIR}/src/inspect/page)
  set(dagre ${PROJECT_SOURCE_DIR}/third_party/dagre)
  foreach(path ${page}/page.html ${page}/page.css ${page}/folding.js ${page}/drawing.js
               ${page}/panel.js ${dagre}/dagre.min.js ${dagre}/LICENSE)
    cmake_path(GET path FILENAME name)
    file(READ ${path} ${name})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  string(CONFIGURE "${page.html}" whole @ONLY)
  file(CONFIGURE OUTPUT page.inc CONTENT "R\"embedded(@whole@)embedded\"\n" @ONLY)
endblock()
