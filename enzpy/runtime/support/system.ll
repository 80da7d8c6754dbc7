; Memory from the system, counted against one limit for the whole process.

@memory_limit = internal global i64 0
@reserved_bytes = internal global i64 0
@staggered = internal global i64 0

define void @enzpy_set_memory_limit(i64 %bytes) nounwind noinline optnone {
  store atomic i64 %bytes, ptr @memory_limit monotonic, align 8
  ret void
}

define i64 @enzpy_reserved_bytes() nounwind noinline optnone {
  %bytes = load atomic i64, ptr @reserved_bytes monotonic, align 8
  ret i64 %bytes
}

; From 128 KiB up, memory is pages of its own; below that it is part of malloc's heap.
define internal i1 @is_paged(i64 %bytes) nounwind alwaysinline {
  %paged = icmp uge i64 %bytes, 131072
  ret i1 %paged
}

; No machine has 64 TiB to give, and refusing that much (or a negative size) keeps later sums from overflowing.
define internal i1 @is_absurd(i64 %bytes) nounwind alwaysinline {
  %absurd = icmp ugt i64 %bytes, 70368744177664
  ret i1 %absurd
}

; An offset within a page, so that arrays walked in step do not fight over cache sets. A stride of 17 cache lines
; keeps neighbours far apart and visits all 64.
define internal i64 @stagger() nounwind noinline optnone {
  %count = atomicrmw add ptr @staggered, i64 1088 monotonic
  %offset = and i64 %count, 4095
  ret i64 %offset
}

; `bytes` of 64-byte aligned memory, or null. If `pages` is not null, those `old_bytes` are lengthened instead.
define internal ptr @obtain(ptr %pages, i64 %old_bytes, i64 %bytes) nounwind noinline optnone {
  %small.at = alloca ptr
  %extra = sub i64 %bytes, %old_bytes
  %before = atomicrmw add ptr @reserved_bytes, i64 %extra monotonic
  %after = add i64 %before, %extra
  %limit = load atomic i64, ptr @memory_limit monotonic, align 8
  %over = icmp ugt i64 %after, %limit
  br i1 %over, label %refuse, label %allowed
allowed:
  %paged = call i1 @is_paged(i64 %bytes)
  br i1 %paged, label %large, label %small
small:
  store ptr null, ptr %small.at
  call i32 @posix_memalign(ptr %small.at, i64 64, i64 %bytes)
  %from_heap = load ptr, ptr %small.at
  br label %check
large:
  %fresh = icmp eq ptr %pages, null
  br i1 %fresh, label %map, label %remap
map:
  %mapped = call ptr @map_pages(i64 %bytes)
  br label %check
remap:
  %moved = call ptr @remap_pages(ptr %pages, i64 %old_bytes, i64 %bytes)
  br label %check
check:
  %memory = phi ptr [%from_heap, %small], [%mapped, %map], [%moved, %remap]
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %refuse, label %done
done:
  ret ptr %memory
refuse:
  atomicrmw sub ptr @reserved_bytes, i64 %extra monotonic
  ret ptr null
}

define internal void @give_back(ptr %memory, i64 %bytes) nounwind noinline optnone {
  atomicrmw sub ptr @reserved_bytes, i64 %bytes monotonic
  %paged = call i1 @is_paged(i64 %bytes)
  br i1 %paged, label %large, label %small
large:
  call void @unmap_pages(ptr %memory, i64 %bytes)
  ret void
small:
  call void @free(ptr %memory)
  ret void
}
