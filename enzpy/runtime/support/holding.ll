; Memory that outlives its frame. A handle is the first of a chain of blocks, so detaching cannot fail.

@nothing_held = internal constant i64 0

define ptr @enzpy_detach(ptr %frame) nounwind {
entry:
  %first.at = getelementptr %Frame, ptr %frame, i32 0, i32 3, i32 0
  %second.at = getelementptr %Frame, ptr %frame, i32 0, i32 3, i32 1
  br label %find_end
find_end:
  %link = phi ptr [%first.at, %entry], [%block, %find_end]
  %block = load ptr, ptr %link
  %exhausted = icmp eq ptr %block, null
  br i1 %exhausted, label %join, label %find_end
join:
  %second = load ptr, ptr %second.at
  store ptr %second, ptr %link
  %chain = load ptr, ptr %first.at
  store ptr null, ptr %first.at
  store ptr null, ptr %second.at
  %empty = icmp eq ptr %chain, null
  %handle = select i1 %empty, ptr @nothing_held, ptr %chain
  ret ptr %handle
}

define i64 @enzpy_held_bytes(ptr %handle) nounwind noinline optnone {
entry:
  %chain = call ptr @chain_of(ptr %handle)
  br label %each_block
each_block:
  %block = phi ptr [%chain, %entry], [%next, %add]
  %total = phi i64 [0, %entry], [%sum, %add]
  %exhausted = icmp eq ptr %block, null
  br i1 %exhausted, label %done, label %measure
measure:
  %requested.at = getelementptr %Block, ptr %block, i32 0, i32 1
  %requested = load i64, ptr %requested.at
  %is_stack = call i1 @is_stack(ptr %block)
  br i1 %is_stack, label %measure_stack, label %add
measure_stack:
  %stack = call ptr @data_of(ptr %block)
  %used = call i64 @used_of(ptr %stack)
  br label %add
add:
  %bytes = phi i64 [%requested, %measure], [%used, %measure_stack]
  %sum = add i64 %total, %bytes
  %next = load ptr, ptr %block
  br label %each_block
done:
  ret i64 %total
}

; The blocks go to this thread's arena, ready for the next tape, until 256 MiB are idle there; the rest are discarded.
define void @enzpy_dispose(ptr %handle) nounwind {
entry:
  %chain = call ptr @chain_of(ptr %handle)
  %arena = call ptr @this_threads_arena()
  %homeless = icmp eq ptr %arena, null
  br label %each_block
each_block:
  %block = phi ptr [%chain, %entry], [%next, %keep], [%next, %drop]
  %exhausted = icmp eq ptr %block, null
  br i1 %exhausted, label %done, label %unlink
unlink:
  %next = load ptr, ptr %block
  br i1 %homeless, label %drop, label %weigh
weigh:
  %idle.at = getelementptr %Arena, ptr %arena, i32 0, i32 3
  %idle = load i64, ptr %idle.at
  %reserved.at = getelementptr %Block, ptr %block, i32 0, i32 3
  %reserved = load i64, ptr %reserved.at
  %idle_with_it = add i64 %idle, %reserved
  %fits = icmp ule i64 %idle_with_it, 268435456
  br i1 %fits, label %keep, label %drop
keep:
  call void @recycle(ptr %arena, ptr %block)
  br label %each_block
drop:
  call void @discard(ptr %block)
  br label %each_block
done:
  ret void
}

define internal ptr @chain_of(ptr %handle) nounwind alwaysinline {
  %empty = icmp eq ptr %handle, @nothing_held
  %chain = select i1 %empty, ptr null, ptr %handle
  ret ptr %chain
}
