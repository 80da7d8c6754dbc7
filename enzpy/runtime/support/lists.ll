; A frame's two lists of allocations, newest first. A mark is the block that was newest when it was taken.

define ptr @enzpy_alloc(ptr %frame, i64 %bytes, i32 %list) nounwind {
  %absurd = call i1 @is_absurd(i64 %bytes)
  br i1 %absurd, label %refuse, label %classify
classify:
  ; Sizes go up in steps of 64 bytes to 256, then in four steps to each doubling.
  %last = call i64 @llvm.usub.sat.i64(i64 %bytes, i64 1)
  %floored = or i64 %last, 256
  %zeros = call i64 @llvm.ctlz.i64(i64 %floored, i1 true)
  %step_bits = sub i64 61, %zeros
  %steps = lshr i64 %last, %step_bits
  %doublings = sub i64 %step_bits, 6
  %earlier = shl i64 %doublings, 2
  %size_class = add i64 %earlier, %steps
  %class = add i64 %size_class, 2
  %arena = call ptr @arena_of(ptr %frame)
  %reused = call ptr @reuse(ptr %arena, i64 %class)
  %miss = icmp eq ptr %reused, null
  br i1 %miss, label %create, label %own
create:
  %whole_steps = add i64 %steps, 1
  %capacity = shl i64 %whole_steps, %step_bits
  %created = call ptr @create_block(ptr %arena, i64 %class, i64 %capacity, i64 %bytes)
  %failed = icmp eq ptr %created, null
  br i1 %failed, label %refuse, label %own
own:
  %block = phi ptr [%reused, %classify], [%created, %create]
  %data = call ptr @own(ptr %frame, i32 %list, ptr %block, i64 %bytes)
  ret ptr %data
refuse:
  ret ptr null
}

define ptr @enzpy_mark(ptr %frame, i32 %list) nounwind {
  %list.at = getelementptr %Frame, ptr %frame, i32 0, i32 3, i32 %list
  %newest = load ptr, ptr %list.at
  ret ptr %newest
}

; Frees the blocks that are newer than the mark, but for those that one of `keeps` points into.
define void @enzpy_release(ptr %frame, i32 %list, ptr %mark, ptr %keeps, i64 %nkeeps) nounwind {
entry:
  %arena = call ptr @arena_of(ptr %frame)
  %list.at = getelementptr %Frame, ptr %frame, i32 0, i32 3, i32 %list
  br label %each_block
each_block:
  %link = phi ptr [%list.at, %entry], [%block, %judge], [%link, %drop]
  %block = load ptr, ptr %link
  %at_mark = icmp eq ptr %block, %mark
  %exhausted = icmp eq ptr %block, null ; The mark is gone if the frame was detached since.
  %finished = or i1 %at_mark, %exhausted
  br i1 %finished, label %done, label %judge
judge:
  %kept = call i1 @is_kept(ptr %block, ptr %keeps, i64 %nkeeps)
  br i1 %kept, label %each_block, label %drop
drop:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  call void @recycle(ptr %arena, ptr %block)
  br label %each_block
done:
  ret void
}

define internal i1 @is_kept(ptr %block, ptr %keeps, i64 %nkeeps) nounwind alwaysinline {
entry:
  %data = call ptr @data_of(ptr %block)
  %start = ptrtoint ptr %data to i64
  %requested.at = getelementptr %Block, ptr %block, i32 0, i32 1
  br label %each_keep
each_keep:
  %k = phi i64 [0, %entry], [%next_k, %compare]
  %more = icmp slt i64 %k, %nkeeps
  br i1 %more, label %compare, label %done
compare:
  %keep.at = getelementptr i64, ptr %keeps, i64 %k
  %keep = load i64, ptr %keep.at
  %offset = sub i64 %keep, %start
  %requested = load i64, ptr %requested.at
  %inside = icmp ule i64 %offset, %requested
  %next_k = add i64 %k, 1
  br i1 %inside, label %done, label %each_keep
done:
  ret i1 %more
}

define internal ptr @data_of(ptr %block) nounwind alwaysinline {
  %data = getelementptr i8, ptr %block, i64 64
  ret ptr %data
}

; Puts a block at the head of a list, and returns its data.
define internal ptr @own(ptr %frame, i32 %list, ptr %block, i64 %bytes) nounwind alwaysinline {
  %list.at = getelementptr %Frame, ptr %frame, i32 0, i32 3, i32 %list
  %older = load ptr, ptr %list.at
  store ptr %older, ptr %block
  store ptr %block, ptr %list.at
  %requested.at = getelementptr %Block, ptr %block, i32 0, i32 1
  store i64 %bytes, ptr %requested.at
  %data = call ptr @data_of(ptr %block)
  ret ptr %data
}

define internal ptr @create_block(ptr %arena, i64 %class, i64 %capacity, i64 %bytes) nounwind cold noinline optnone {
entry:
  %length = add i64 %capacity, 64
  %paged = call i1 @is_paged(i64 %length)
  br i1 %paged, label %shift, label %ask
shift:
  %stagger = call i64 @stagger()
  br label %ask
ask:
  %offset = phi i64 [0, %entry], [%stagger, %shift]
  %reserved = add i64 %length, %offset
  %memory = call ptr @reserve(ptr %arena, ptr null, i64 0, i64 %reserved)
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %refuse, label %describe
describe:
  %spare = sub i64 %capacity, %bytes
  %used = sub i64 %reserved, %spare
  call void @prefer_huge_pages(ptr %memory, i64 %used)
  %block = getelementptr i8, ptr %memory, i64 %offset
  %class.at = getelementptr %Block, ptr %block, i32 0, i32 2
  store i64 %class, ptr %class.at
  call void @set_memory(ptr %block, ptr %memory, i64 %reserved)
  ret ptr %block
refuse:
  ret ptr null
}

define internal void @set_memory(ptr %block, ptr %memory, i64 %reserved) nounwind alwaysinline {
  %reserved.at = getelementptr %Block, ptr %block, i32 0, i32 3
  store i64 %reserved, ptr %reserved.at
  %memory.at = getelementptr %Block, ptr %block, i32 0, i32 4
  store ptr %memory, ptr %memory.at
  ret void
}
