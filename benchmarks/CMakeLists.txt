add_executable(enqueue_cost enqueue_cost.cpp)
target_link_libraries(enqueue_cost PRIVATE tenon::tenon)
