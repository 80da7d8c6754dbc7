; What differs on Linux. darwin.ll defines the same names.

@coarse_clock = internal constant i32 6 ; CLOCK_MONOTONIC_COARSE

declare i32 @madvise(ptr, i64, i32)
declare extern_weak i32 @malloc_trim(i64)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare ptr @mremap(ptr, i64, i64, i32, ...)
declare i32 @munmap(ptr, i64)
declare i32 @pthread_attr_getstack(ptr, ptr, ptr)
declare i32 @pthread_getattr_np(ptr, ptr)

; Stores the lowest address and the size of this thread's stack, or leaves them alone if they are unknown.
define internal void @find_stack(ptr %low.at, ptr %size.at) nounwind noinline optnone {
  %attributes = alloca [128 x i8], align 16
  %thread = call ptr @pthread_self()
  %error = call i32 @pthread_getattr_np(ptr %thread, ptr %attributes)
  %known = icmp eq i32 %error, 0
  br i1 %known, label %read, label %done
read:
  call i32 @pthread_attr_getstack(ptr %attributes, ptr %low.at, ptr %size.at)
  call i32 @pthread_attr_destroy(ptr %attributes)
  br label %done
done:
  ret void
}

; Rounds up to 64 KiB, a multiple of every page size.
define internal i64 @whole_pages(i64 %bytes) nounwind alwaysinline {
  %over = add i64 %bytes, 65535
  %rounded = and i64 %over, -65536
  ret i64 %rounded
}

; Fresh pages, or null. From 2 MiB up they start on a huge page's boundary: map more, and cut off both ends.
define internal ptr @map_pages(i64 %bytes) nounwind noinline optnone {
  %length = call i64 @whole_pages(i64 %bytes)
  %huge = icmp uge i64 %length, 2097152
  %slack = select i1 %huge, i64 2097152, i64 0
  %padded = add i64 %length, %slack
  %mapping = call ptr @mmap(ptr null, i64 %padded, i32 3, i32 34, i32 -1, i64 0) ; read, write; private, anonymous
  %address = ptrtoint ptr %mapping to i64
  %failed = icmp eq i64 %address, -1
  br i1 %failed, label %refuse, label %mapped
mapped:
  br i1 %huge, label %align, label %as_mapped
align:
  %negated = sub i64 0, %address
  %head = and i64 %negated, 2097151
  %tail = sub i64 %slack, %head
  %start = getelementptr i8, ptr %mapping, i64 %head
  %end = getelementptr i8, ptr %start, i64 %length
  call i32 @munmap(ptr %mapping, i64 %head) ; Refused, harmlessly, when there is no head.
  call i32 @munmap(ptr %end, i64 %tail)
  ret ptr %start
as_mapped:
  ret ptr %mapping
refuse:
  ret ptr null
}

; Lengthens a mapping without copying it. On null the old one still stands.
define internal ptr @remap_pages(ptr %pages, i64 %old_bytes, i64 %bytes) nounwind noinline optnone {
  %old_length = call i64 @whole_pages(i64 %old_bytes)
  %length = call i64 @whole_pages(i64 %bytes)
  %moved = call ptr (ptr, i64, i64, i32, ...) @mremap(ptr %pages, i64 %old_length, i64 %length, i32 1) ; may move
  %failed = icmp eq ptr %moved, inttoptr (i64 -1 to ptr)
  %result = select i1 %failed, ptr null, ptr %moved
  ret ptr %result
}

define internal void @unmap_pages(ptr %pages, i64 %bytes) nounwind noinline optnone {
  %length = call i64 @whole_pages(i64 %bytes)
  call i32 @munmap(ptr %pages, i64 %length)
  ret void
}

; Only the huge pages that `used` bytes fill completely, so that none adds to resident memory.
define internal void @prefer_huge_pages(ptr %pages, i64 %used) nounwind noinline optnone {
  %filled = and i64 %used, -2097152
  %none = icmp eq i64 %filled, 0
  br i1 %none, label %done, label %advise
advise:
  call i32 @madvise(ptr %pages, i64 %filled, i32 14) ; MADV_HUGEPAGE
  br label %done
done:
  ret void
}

; glibc keeps freed memory in the middle of its heap until it is asked to let go.
define internal void @shrink_heap() nounwind noinline optnone {
  %absent = icmp eq ptr @malloc_trim, null
  br i1 %absent, label %done, label %shrink
shrink:
  call i32 @malloc_trim(i64 0)
  br label %done
done:
  ret void
}
