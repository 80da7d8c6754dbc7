; Growable stacks. A free stack keeps its buffer, and stacks are reused in the order in which they were made, so a
; repeated call finds each buffer at the size it needs.
;
; Pushes and pops are inline, so we never see how deep a stack went. A reused buffer is therefore opened a part at
; a time: `end - base`, the window, says how much of it this call needed.

define ptr @enzpy_stack(ptr %frame, i32 %list) nounwind {
entry:
  %class = zext i32 %list to i64
  %arena = call ptr @arena_of(ptr %frame)
  %reused = call ptr @reuse(ptr %arena, i64 %class)
  %miss = icmp eq ptr %reused, null
  br i1 %miss, label %create, label %empty
create:
  %created = call ptr @create_stack(ptr %arena, i64 %class)
  %failed = icmp eq ptr %created, null
  br i1 %failed, label %refuse, label %empty
empty:
  %block = phi ptr [%reused, %entry], [%created, %create]
  %stack = call ptr @own(ptr %frame, i32 %list, ptr %block, i64 24)
  %base = call ptr @base_of(ptr %stack)
  %room = call i64 @room_of(ptr %block)
  %window = call i64 @llvm.umin.i64(i64 %room, i64 65536)
  call void @place_stack(ptr %stack, ptr %base, i64 0, i64 %window)
  ret ptr %stack
refuse:
  ret ptr null
}

; Makes room for `bytes` more. Returns 1, and leaves the stack as it was, if there is no memory.
define i32 @enzpy_grow(ptr %frame, ptr %stack, i64 %bytes) nounwind noinline optnone {
  %absurd = call i1 @is_absurd(i64 %bytes)
  br i1 %absurd, label %refuse, label %measure
measure:
  %block = getelementptr i8, ptr %stack, i64 -64
  %used = call i64 @used_of(ptr %stack)
  %needed = add i64 %used, %bytes
  ; Double up to 64 MiB. Then add an eighth, as even untouched room counts against the limit.
  %small = icmp ult i64 %needed, 67108864
  %eighth = lshr i64 %needed, 3
  %spare = select i1 %small, i64 %needed, i64 %eighth
  %generous = add i64 %needed, %spare
  %window = call i64 @window_of(ptr %stack)
  %wanted = call i64 @llvm.umax.i64(i64 %generous, i64 %window)
  %room = call i64 @room_of(ptr %block)
  %fits = icmp ule i64 %needed, %room
  br i1 %fits, label %widen, label %enlarge
widen:
  %base = call ptr @base_of(ptr %stack)
  %wider = call i64 @llvm.umin.i64(i64 %wanted, i64 %room)
  call void @place_stack(ptr %stack, ptr %base, i64 %used, i64 %wider)
  ret i32 0
enlarge:
  %arena = call ptr @arena_of(ptr %frame)
  %moved = call ptr @enlarge_buffer(ptr %arena, ptr %block, i64 %wanted)
  %failed = icmp eq ptr %moved, null
  br i1 %failed, label %refuse, label %enlarged
enlarged:
  call void @place_stack(ptr %stack, ptr %moved, i64 %used, i64 %wanted)
  ret i32 0
refuse:
  ret i32 1
}

; Moves a stack's contents to a buffer with `room` bytes above its base. Returns that base, or null.
define internal ptr @enlarge_buffer(ptr %arena, ptr %block, i64 %room) nounwind noinline optnone {
  %stack = call ptr @data_of(ptr %block)
  %reserved.at = getelementptr %Block, ptr %block, i32 0, i32 3
  %reserved = load i64, ptr %reserved.at
  %memory.at = getelementptr %Block, ptr %block, i32 0, i32 4
  %memory = load ptr, ptr %memory.at
  %old_room = call i64 @room_of(ptr %block)
  %was_paged = call i1 @is_paged(i64 %reserved)
  br i1 %was_paged, label %lengthen, label %replace
lengthen:
  %old_offset = sub i64 %reserved, %old_room
  %longer = add i64 %room, %old_offset
  %pages = call ptr @reserve(ptr %arena, ptr %memory, i64 %reserved, i64 %longer)
  %stuck = icmp eq ptr %pages, null
  br i1 %stuck, label %refuse, label %lengthened
lengthened:
  call void @set_memory(ptr %block, ptr %pages, i64 %longer)
  %moved_base = getelementptr i8, ptr %pages, i64 %old_offset
  ret ptr %moved_base
replace:
  %paged = call i1 @is_paged(i64 %room)
  %stagger = call i64 @stagger()
  %offset = select i1 %paged, i64 %stagger, i64 0
  %length = add i64 %room, %offset
  %fresh = call ptr @reserve(ptr %arena, ptr null, i64 0, i64 %length)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %refuse, label %copy
copy:
  %old_base = call ptr @base_of(ptr %stack)
  %base = getelementptr i8, ptr %fresh, i64 %offset
  call void @llvm.memcpy.p0.p0.i64(ptr %base, ptr %old_base, i64 %old_room, i1 false)
  call void @give_back(ptr %memory, i64 %reserved)
  call void @set_memory(ptr %block, ptr %fresh, i64 %length)
  ret ptr %base
refuse:
  ret ptr null
}

define internal ptr @create_stack(ptr %arena, i64 %class) nounwind cold noinline optnone {
  %block = call ptr @reserve(ptr %arena, ptr null, i64 0, i64 128)
  %no_block = icmp eq ptr %block, null
  br i1 %no_block, label %refuse, label %ask
ask:
  %buffer = call ptr @reserve(ptr %arena, ptr null, i64 0, i64 256)
  %no_buffer = icmp eq ptr %buffer, null
  br i1 %no_buffer, label %undo, label %describe
describe:
  %class.at = getelementptr %Block, ptr %block, i32 0, i32 2
  store i64 %class, ptr %class.at
  %needed.at = getelementptr %Block, ptr %block, i32 0, i32 5
  store i64 0, ptr %needed.at
  call void @set_memory(ptr %block, ptr %buffer, i64 256)
  %stack = call ptr @data_of(ptr %block)
  call void @place_stack(ptr %stack, ptr %buffer, i64 0, i64 256)
  ret ptr %block
undo:
  call void @give_back(ptr %block, i64 128)
  br label %refuse
refuse:
  ret ptr null
}

define internal void @place_stack(ptr %stack, ptr %base, i64 %used, i64 %window) nounwind alwaysinline {
  %top = getelementptr i8, ptr %base, i64 %used
  store ptr %top, ptr %stack
  %end = getelementptr i8, ptr %base, i64 %window
  %end.at = getelementptr %Stack, ptr %stack, i32 0, i32 1
  store ptr %end, ptr %end.at
  %base.at = getelementptr %Stack, ptr %stack, i32 0, i32 2
  store ptr %base, ptr %base.at
  ret void
}

define internal i1 @is_stack(ptr %block) nounwind alwaysinline {
  %class.at = getelementptr %Block, ptr %block, i32 0, i32 2
  %class = load i64, ptr %class.at
  %is_stack = icmp ult i64 %class, 2
  ret i1 %is_stack
}

; Whether this call needed under a quarter of a stack's buffer. Such a use does not keep the buffer from ageing.
define internal i1 @is_oversized(ptr %block) nounwind alwaysinline {
  %stack = call ptr @data_of(ptr %block)
  %window = call i64 @window_of(ptr %stack)
  %reserved.at = getelementptr %Block, ptr %block, i32 0, i32 3
  %reserved = load i64, ptr %reserved.at
  %quarter = lshr i64 %reserved, 2
  %oversized = icmp ult i64 %window, %quarter
  ret i1 %oversized
}

define internal ptr @base_of(ptr %stack) nounwind alwaysinline {
  %base.at = getelementptr %Stack, ptr %stack, i32 0, i32 2
  %base = load ptr, ptr %base.at
  ret ptr %base
}

define internal i64 @height_of(ptr %stack, ptr %position) nounwind alwaysinline {
  %base = call ptr @base_of(ptr %stack)
  %from = ptrtoint ptr %base to i64
  %to = ptrtoint ptr %position to i64
  %height = sub i64 %to, %from
  ret i64 %height
}

define internal i64 @used_of(ptr %stack) nounwind alwaysinline {
  %top = load ptr, ptr %stack
  %used = call i64 @height_of(ptr %stack, ptr %top)
  ret i64 %used
}

define internal i64 @window_of(ptr %stack) nounwind alwaysinline {
  %end.at = getelementptr %Stack, ptr %stack, i32 0, i32 1
  %end = load ptr, ptr %end.at
  %window = call i64 @height_of(ptr %stack, ptr %end)
  ret i64 %window
}

; The bytes from a stack's base to the end of its buffer.
define internal i64 @room_of(ptr %block) nounwind alwaysinline {
  %reserved.at = getelementptr %Block, ptr %block, i32 0, i32 3
  %reserved = load i64, ptr %reserved.at
  %memory.at = getelementptr %Block, ptr %block, i32 0, i32 4
  %memory = load ptr, ptr %memory.at
  %buffer_end = getelementptr i8, ptr %memory, i64 %reserved
  %stack = call ptr @data_of(ptr %block)
  %room = call i64 @height_of(ptr %stack, ptr %buffer_end)
  ret i64 %room
}
