; What differs on macOS. linux.ll defines the same names, and says what they do.

@coarse_clock = internal constant i32 5 ; CLOCK_MONOTONIC_RAW_APPROX

declare ptr @malloc(i64)
declare ptr @pthread_get_stackaddr_np(ptr)
declare i64 @pthread_get_stacksize_np(ptr)
declare ptr @realloc(ptr, i64)

define internal void @find_stack(ptr %low.at, ptr %size.at) nounwind noinline optnone {
  %thread = call ptr @pthread_self()
  %high = call ptr @pthread_get_stackaddr_np(ptr %thread)
  %size = call i64 @pthread_get_stacksize_np(ptr %thread)
  %down = sub i64 0, %size
  %low = getelementptr i8, ptr %high, i64 %down
  store ptr %low, ptr %low.at
  store i64 %size, ptr %size.at
  ret void
}

; There is no mremap, but at these sizes malloc gives whole pages and realloc moves them without copying.
define internal ptr @map_pages(i64 %bytes) nounwind noinline optnone {
  %pages = call ptr @malloc(i64 %bytes)
  ret ptr %pages
}

define internal ptr @remap_pages(ptr %pages, i64 %old_bytes, i64 %bytes) nounwind noinline optnone {
  %moved = call ptr @realloc(ptr %pages, i64 %bytes)
  ret ptr %moved
}

define internal void @unmap_pages(ptr %pages, i64 %bytes) nounwind noinline optnone {
  call void @free(ptr %pages)
  ret void
}

define internal void @prefer_huge_pages(ptr %pages, i64 %used) nounwind noinline optnone {
  ret void
}

define internal void @shrink_heap() nounwind noinline optnone {
  ret void
}
