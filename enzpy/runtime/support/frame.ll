; Frames, and the arena that a thread gets with its first one.

; A pthread_key_t has 32 bits on Linux and 64 on macOS. Little-endian, a zeroed i64 serves for both.
@arena_key = internal global i64 0

; Stands in when not even an arena can be allocated. It never gives memory, so threads can share it.
@no_arena = internal global %Arena zeroinitializer

; Called once, before anything else. Returns an errno.
define i32 @enzpy_start() nounwind noinline optnone {
  %error = call i32 @pthread_key_create(ptr @arena_key, ptr @close_arena)
  ret i32 %error
}

define void @enzpy_begin(ptr %frame) nounwind {
entry:
  %existing = call ptr @this_threads_arena()
  %first = icmp eq ptr %existing, null
  br i1 %first, label %open, label %ready
open:
  %opened = call ptr @open_arena()
  br label %ready
ready:
  %arena = phi ptr [%existing, %entry], [%opened, %open]
  %depth.at = getelementptr %Arena, ptr %arena, i32 0, i32 1
  %depth = load i64, ptr %depth.at
  %deeper = add i64 %depth, 1
  store i64 %deeper, ptr %depth.at
  %stack_limit = load ptr, ptr %arena
  call void @llvm.memset.p0.i64(ptr align 16 %frame, i8 0, i64 176, i1 false)
  store ptr %stack_limit, ptr %frame
  %arena.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  store ptr %arena, ptr %arena.at
  ret void
}

define void @enzpy_end(ptr %frame) nounwind {
  call void @enzpy_release(ptr %frame, i32 0, ptr null, ptr null, i64 0) alwaysinline
  call void @enzpy_release(ptr %frame, i32 1, ptr null, ptr null, i64 0) alwaysinline
  %arena = call ptr @arena_of(ptr %frame)
  %depth.at = getelementptr %Arena, ptr %arena, i32 0, i32 1
  %depth = load i64, ptr %depth.at
  %shallower = sub i64 %depth, 1
  store i64 %shallower, ptr %depth.at
  %outermost = icmp eq i64 %shallower, 0
  br i1 %outermost, label %count, label %done
count:
  call void @count_call(ptr %arena)
  br label %done
done:
  ret void
}

define internal ptr @arena_of(ptr %frame) nounwind alwaysinline {
  %arena.at = getelementptr %Frame, ptr %frame, i32 0, i32 2
  %arena = load ptr, ptr %arena.at
  ret ptr %arena
}

; Null before the thread's first frame. JITLink has no thread-local variables without ORC's own runtime.
define internal ptr @this_threads_arena() nounwind alwaysinline {
  %key = load i64, ptr @arena_key
  %arena = call ptr @pthread_getspecific(i64 %key)
  ret ptr %arena
}

define internal ptr @open_arena() nounwind cold noinline optnone {
  %size = ptrtoint ptr getelementptr (%Arena, ptr null, i32 1) to i64
  %arena = call ptr @calloc(i64 1, i64 %size)
  %failed = icmp eq ptr %arena, null
  br i1 %failed, label %refuse, label %register
register:
  %key = load i64, ptr @arena_key
  %error = call i32 @pthread_setspecific(i64 %key, ptr %arena)
  %registered = icmp eq i32 %error, 0
  br i1 %registered, label %done, label %refuse
done:
  %stack_limit = call ptr @stack_limit()
  store ptr %stack_limit, ptr %arena
  ret ptr %arena
refuse:
  call void @free(ptr %arena)
  ret ptr @no_arena
}

; Runs as the thread exits.
define internal void @close_arena(ptr %arena) nounwind noinline optnone {
  call void @trim(ptr %arena, i64 0)
  call void @free(ptr %arena)
  ret void
}

; Leaves a quarter of the stack, up to 512 KiB, for libm, BLAS, callbacks and signal handlers. An unlimited stack
; counts as 256 MiB, so that runaway recursion stops before memory runs out.
define internal ptr @stack_limit() nounwind noinline optnone {
  %low.at = alloca ptr
  %size.at = alloca i64
  %guess = getelementptr i8, ptr %low.at, i64 -131072
  store ptr %guess, ptr %low.at
  store i64 131072, ptr %size.at
  call void @find_stack(ptr %low.at, ptr %size.at)
  %low = load ptr, ptr %low.at
  %size = load i64, ptr %size.at
  %quarter = lshr i64 %size, 2
  %margin = call i64 @llvm.umin.i64(i64 %quarter, i64 524288)
  %excess = call i64 @llvm.usub.sat.i64(i64 %size, i64 268435456)
  %unused = call i64 @llvm.umax.i64(i64 %margin, i64 %excess)
  %limit = getelementptr i8, ptr %low, i64 %unused
  ret ptr %limit
}
