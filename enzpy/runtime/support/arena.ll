; A thread's free lists, which keep blocks between calls for as long as calls go on needing them.

; The newest free block of a class, or null.
define internal ptr @reuse(ptr %arena, i64 %class) nounwind alwaysinline {
  %free.at = getelementptr %Arena, ptr %arena, i32 0, i32 6, i64 %class
  %block = load ptr, ptr %free.at
  %miss = icmp eq ptr %block, null
  br i1 %miss, label %done, label %hit
hit:
  %next = load ptr, ptr %block
  store ptr %next, ptr %free.at
  call void @count_idle(ptr %arena, ptr %block, i64 -1)
  br label %done
done:
  ret ptr %block
}

define internal void @recycle(ptr %arena, ptr %block) nounwind alwaysinline {
  %class.at = getelementptr %Block, ptr %block, i32 0, i32 2
  %class = load i64, ptr %class.at
  %is_stack = call i1 @is_stack(ptr %block)
  %free.at = getelementptr %Arena, ptr %arena, i32 0, i32 6, i64 %class
  %next = load ptr, ptr %free.at
  store ptr %next, ptr %block
  store ptr %block, ptr %free.at
  call void @count_idle(ptr %arena, ptr %block, i64 1)
  br i1 %is_stack, label %stack, label %stamp
stack:
  %oversized = call i1 @is_oversized(ptr %block)
  br i1 %oversized, label %done, label %stamp
stamp:
  %calls.at = getelementptr %Arena, ptr %arena, i32 0, i32 2
  %calls = load i64, ptr %calls.at
  %needed.at = getelementptr %Block, ptr %block, i32 0, i32 5
  store i64 %calls, ptr %needed.at
  br label %done
done:
  ret void
}

define internal void @count_idle(ptr %arena, ptr %block, i64 %sign) nounwind alwaysinline {
  %reserved.at = getelementptr %Block, ptr %block, i32 0, i32 3
  %reserved = load i64, ptr %reserved.at
  %change = mul i64 %reserved, %sign
  %idle.at = getelementptr %Arena, ptr %arena, i32 0, i32 3
  %idle = load i64, ptr %idle.at
  %updated = add i64 %idle, %change
  store i64 %updated, ptr %idle.at
  ret void
}

; Returns a block to the system.
define internal void @discard(ptr %block) nounwind noinline optnone {
  %is_stack = call i1 @is_stack(ptr %block)
  %reserved.at = getelementptr %Block, ptr %block, i32 0, i32 3
  %reserved = load i64, ptr %reserved.at
  %memory.at = getelementptr %Block, ptr %block, i32 0, i32 4
  %memory = load ptr, ptr %memory.at
  call void @give_back(ptr %memory, i64 %reserved)
  br i1 %is_stack, label %stack, label %done
stack:
  call void @give_back(ptr %block, i64 128)
  br label %done
done:
  ret void
}

; Discards the free blocks that were last needed `age` or more calls ago.
define internal void @trim(ptr %arena, i64 %age) nounwind noinline optnone {
entry:
  %calls.at = getelementptr %Arena, ptr %arena, i32 0, i32 2
  %calls = load i64, ptr %calls.at
  %idle.at = getelementptr %Arena, ptr %arena, i32 0, i32 3
  %idle_before = load i64, ptr %idle.at
  br label %each_class
each_class:
  %class = phi i64 [0, %entry], [%next_class, %class_done]
  %free.at = getelementptr %Arena, ptr %arena, i32 0, i32 6, i64 %class
  br label %each_block
each_block:
  %link = phi ptr [%free.at, %each_class], [%block, %judge], [%link, %drop]
  %block = load ptr, ptr %link
  %exhausted = icmp eq ptr %block, null
  br i1 %exhausted, label %class_done, label %judge
judge:
  %needed.at = getelementptr %Block, ptr %block, i32 0, i32 5
  %needed = load i64, ptr %needed.at
  %unneeded_for = sub i64 %calls, %needed
  %stale = icmp uge i64 %unneeded_for, %age
  br i1 %stale, label %drop, label %each_block
drop:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  call void @count_idle(ptr %arena, ptr %block, i64 -1)
  call void @discard(ptr %block)
  br label %each_block
class_done:
  %next_class = add i64 %class, 1
  %more = icmp ult i64 %next_class, 160
  br i1 %more, label %each_class, label %trimmed
trimmed:
  %idle_after = load i64, ptr %idle.at
  %freed = sub i64 %idle_before, %idle_after
  %much = icmp ugt i64 %freed, 16777216
  br i1 %much, label %shrink, label %done
shrink:
  call void @shrink_heap()
  br label %done
done:
  ret void
}

; Ends an outermost call. Every 16 calls, an arena with over 4 MiB idle drops what none of them needed.
; After a call that ran out of memory it drops everything.
define internal void @count_call(ptr %arena) nounwind alwaysinline {
  %calls.at = getelementptr %Arena, ptr %arena, i32 0, i32 2
  %calls = load i64, ptr %calls.at
  %counted = add i64 %calls, 1
  %trimmed.at = getelementptr %Arena, ptr %arena, i32 0, i32 4
  %trimmed = load i64, ptr %trimmed.at
  %ran_out = icmp eq i64 %trimmed, -1
  br i1 %ran_out, label %empty, label %weigh
empty:
  store i64 %calls, ptr %trimmed.at
  call void @trim(ptr %arena, i64 0)
  br label %done
weigh:
  %idle.at = getelementptr %Arena, ptr %arena, i32 0, i32 3
  %idle = load i64, ptr %idle.at
  %large = icmp ugt i64 %idle, 4194304
  %phase = and i64 %counted, 15
  %due = icmp eq i64 %phase, 0
  %worthwhile = and i1 %large, %due
  br i1 %worthwhile, label %sweep, label %done
sweep:
  call void @trim(ptr %arena, i64 16)
  br label %done
done:
  store i64 %counted, ptr %calls.at
  ret void
}

; As @obtain, but idle blocks make way: those of earlier calls once there are 128 MiB, and all of them before failing.
define internal ptr @reserve(ptr %arena, ptr %pages, i64 %old_bytes, i64 %bytes) nounwind noinline optnone {
  %missing = icmp eq ptr %arena, @no_arena
  br i1 %missing, label %refuse, label %weigh
weigh:
  %calls.at = getelementptr %Arena, ptr %arena, i32 0, i32 2
  %calls = load i64, ptr %calls.at
  %idle.at = getelementptr %Arena, ptr %arena, i32 0, i32 3
  %idle = load i64, ptr %idle.at
  %trimmed.at = getelementptr %Arena, ptr %arena, i32 0, i32 4
  %trimmed = load i64, ptr %trimmed.at
  %large = icmp ugt i64 %idle, 134217728
  %first = icmp ne i64 %trimmed, %calls
  %worthwhile = and i1 %large, %first
  br i1 %worthwhile, label %make_way, label %ask
make_way:
  store i64 %calls, ptr %trimmed.at
  call void @trim(ptr %arena, i64 1)
  br label %ask
ask:
  %memory = call ptr @obtain(ptr %pages, i64 %old_bytes, i64 %bytes)
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %ask_again, label %done
done:
  ret ptr %memory
ask_again:
  call void @trim(ptr %arena, i64 0)
  %at_last = call ptr @obtain(ptr %pages, i64 %old_bytes, i64 %bytes)
  %ran_out = icmp eq ptr %at_last, null
  %when = select i1 %ran_out, i64 -1, i64 %calls
  store i64 %when, ptr %trimmed.at
  ret ptr %at_last
refuse:
  ret ptr null
}
