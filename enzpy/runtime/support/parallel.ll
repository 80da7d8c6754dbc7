; Parallel loops. Threads claim tasks in increasing order, so when one fails every lower task has begun, and the
; higher ones can be skipped without changing which failure is reported.

; Runs `i32 task(ptr frame, ptr env, i64 k)` for k in [0, tasks). Returns 0, or the status of the lowest failing
; task, whose record it copies into `frame`.
define i32 @enzpy_parallel(ptr %frame, ptr %task, ptr %env, i64 %tasks) nounwind noinline optnone {
  %job = alloca %Job, align 64
  store ptr %frame, ptr %job
  %task.at = getelementptr %Job, ptr %job, i32 0, i32 1
  store ptr %task, ptr %task.at
  %env.at = getelementptr %Job, ptr %job, i32 0, i32 2
  store ptr %env, ptr %env.at
  %tasks.at = getelementptr %Job, ptr %job, i32 0, i32 3
  store i64 %tasks, ptr %tasks.at
  %next.at = getelementptr %Job, ptr %job, i32 0, i32 4
  store i64 0, ptr %next.at
  %failed.at = getelementptr %Job, ptr %job, i32 0, i32 5
  store i64 %tasks, ptr %failed.at
  %status.at = getelementptr %Job, ptr %job, i32 0, i32 6
  store i32 0, ptr %status.at
  %stop.at = getelementptr %Job, ptr %job, i32 0, i32 7
  store i32 0, ptr %stop.at
  %outer_stop = call ptr @outer_stop(ptr %job)
  %outermost = icmp eq ptr %outer_stop, null
  %several_tasks = icmp sgt i64 %tasks, 1
  %several_threads = call i1 @is_wanted(i64 1)
  %several = and i1 %several_tasks, %several_threads
  %worth_sharing = and i1 %outermost, %several
  br i1 %worth_sharing, label %offer, label %alone
offer:
  %posted = call i1 @post_job(ptr %job)
  br i1 %posted, label %together, label %alone
together:
  call void @run_tasks(ptr %job)
  %arena = call ptr @arena_of(ptr %frame)
  call void @finish_job(ptr %arena, ptr %stop.at)
  br label %done
alone:
  call void @run_tasks(ptr %job)
  br label %done
done:
  %status = call i32 @report_to_caller(ptr %job)
  ret i32 %status
}

; The stop flag of the loop that this one is nested in, or null.
define internal ptr @outer_stop(ptr %job) nounwind alwaysinline {
  %caller = load ptr, ptr %job
  %stop.at = getelementptr %Frame, ptr %caller, i32 0, i32 4
  %stop = load ptr, ptr %stop.at
  ret ptr %stop
}

; One thread's share of a job, in a frame of its own.
define internal void @run_tasks(ptr %job) nounwind noinline optnone {
entry:
  %frame = alloca [256 x i8], align 16
  call void @enzpy_begin(ptr %frame) noinline
  %caller = load ptr, ptr %job
  %callers_record.at = getelementptr %Frame, ptr %caller, i32 0, i32 1
  %record.at = getelementptr %Frame, ptr %frame, i32 0, i32 1
  call void @llvm.memcpy.p0.p0.i64(ptr %record.at, ptr %callers_record.at, i64 120, i1 false)
  %outer_stop = call ptr @outer_stop(ptr %job)
  %outermost = icmp eq ptr %outer_stop, null
  %own_stop = getelementptr %Job, ptr %job, i32 0, i32 7
  %stop = select i1 %outermost, ptr %own_stop, ptr %outer_stop
  %stop.at = getelementptr %Frame, ptr %frame, i32 0, i32 4
  store ptr %stop, ptr %stop.at
  %task.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %task = load ptr, ptr %task.at
  %env.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %env = load ptr, ptr %env.at
  %tasks.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %tasks = load i64, ptr %tasks.at
  %next.at = getelementptr %Job, ptr %job, i32 0, i32 4
  br label %claim
claim:
  %k = atomicrmw add ptr %next.at, i64 1 monotonic
  %claimed = icmp slt i64 %k, %tasks
  br i1 %claimed, label %run, label %done
run:
  %status = call i32 %task(ptr %frame, ptr %env, i64 %k)
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %claim, label %fail
fail:
  store atomic i64 %tasks, ptr %next.at monotonic, align 8
  call void @note_failure(ptr %job, ptr %frame, i64 %k, i32 %status)
  br label %done
done:
  call void @enzpy_end(ptr %frame) noinline
  ret void
}

; A task that Ctrl-C stopped outranks all others, because its Python exception is already set.
define internal void @note_failure(ptr %job, ptr %frame, i64 %k, i32 %status) nounwind cold noinline optnone {
  %interrupted.at = getelementptr %Frame, ptr %frame, i32 0, i32 5
  %interrupted = load i64, ptr %interrupted.at
  %ordinary = icmp eq i64 %interrupted, 0
  %rank = select i1 %ordinary, i64 %k, i64 -1
  call i32 @pthread_mutex_lock(ptr @pool_mutex)
  %failed.at = getelementptr %Job, ptr %job, i32 0, i32 5
  %failed = load i64, ptr %failed.at
  %lowest = icmp slt i64 %rank, %failed
  br i1 %lowest, label %note, label %done
note:
  store i64 %rank, ptr %failed.at
  %status.at = getelementptr %Job, ptr %job, i32 0, i32 6
  store i32 %status, ptr %status.at
  %jobs_record.at = getelementptr %Job, ptr %job, i32 0, i32 8
  %record.at = getelementptr %Frame, ptr %frame, i32 0, i32 1
  call void @llvm.memcpy.p0.p0.i64(ptr %jobs_record.at, ptr %record.at, i64 120, i1 false)
  br label %done
done:
  call i32 @pthread_mutex_unlock(ptr @pool_mutex)
  ret void
}

define internal i32 @report_to_caller(ptr %job) nounwind noinline optnone {
  %caller = load ptr, ptr %job
  %status.at = getelementptr %Job, ptr %job, i32 0, i32 6
  %status = load i32, ptr %status.at
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %check_signal, label %copy
copy:
  %jobs_record.at = getelementptr %Job, ptr %job, i32 0, i32 8
  %record.at = getelementptr %Frame, ptr %caller, i32 0, i32 1
  call void @llvm.memcpy.p0.p0.i64(ptr %record.at, ptr %jobs_record.at, i64 120, i1 false)
  %failed.at = getelementptr %Job, ptr %job, i32 0, i32 5
  %failed = load i64, ptr %failed.at
  %interrupted = icmp eq i64 %failed, -1
  br i1 %interrupted, label %pass_on, label %check_signal
pass_on:
  %interrupted.at = getelementptr %Frame, ptr %caller, i32 0, i32 5
  store i64 1, ptr %interrupted.at
  br label %done
check_signal:
  %stop.at = getelementptr %Job, ptr %job, i32 0, i32 7
  %stop = load i32, ptr %stop.at
  %unnoticed = icmp ne i32 %stop, 0
  br i1 %unnoticed, label %defer, label %done
defer:
  call void @defer_exception()
  br label %done
done:
  ret i32 %status
}
