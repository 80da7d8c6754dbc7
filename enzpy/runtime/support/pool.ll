; The worker threads. They start with the first parallel loop, and serve one job at a time.
;
; @gate is the whole protocol: the job's serial number in its high half, bit 31 while workers may join, and below
; that how many are inside. The caller closes the gate when no task is left and waits only for those inside, so a
; worker that is slow to wake costs nothing. Waiters yield 200 times before they sleep: unlike a busy spin, that
; stays cheap when threads share a core.

@thread_count = internal global i64 1
@workers = internal global i64 0
@pool_taken = internal global i32 0
@gate = internal global i64 0, align 128
@current_job = internal global ptr null
@sleeping_workers = internal global i32 0
@sleeping_caller = internal global i32 0

; Opaque, and larger than on any supported system.
@pool_mutex = internal global [128 x i8] zeroinitializer, align 128
@job_posted = internal global [128 x i8] zeroinitializer, align 16
@job_left = internal global [128 x i8] zeroinitializer, align 16
@count_changed = internal global [128 x i8] zeroinitializer, align 16

; Called at the start and in a forked child, which has none of its parent's threads and may inherit a held mutex.
define void @enzpy_reset(ptr %main_thread) nounwind noinline optnone {
  store ptr %main_thread, ptr @main_thread
  store i64 0, ptr @workers
  store i32 0, ptr @pool_taken
  store i64 0, ptr @gate
  store i32 0, ptr @sleeping_workers
  store i32 0, ptr @sleeping_caller
  call i32 @pthread_mutex_init(ptr @pool_mutex, ptr null)
  call i32 @pthread_cond_init(ptr @job_posted, ptr null)
  call i32 @pthread_cond_init(ptr @job_left, ptr null)
  call i32 @pthread_cond_init(ptr @count_changed, ptr null)
  ret void
}

define i64 @enzpy_threads() nounwind {
  %count = load atomic i64, ptr @thread_count monotonic, align 8
  ret i64 %count
}

define void @enzpy_set_threads(i64 %count) nounwind noinline optnone {
  store atomic i64 %count, ptr @thread_count seq_cst, align 8
  call void @wake(ptr @count_changed)
  ret void
}

define internal void @wake(ptr %condition) nounwind noinline optnone {
  call i32 @pthread_mutex_lock(ptr @pool_mutex)
  call i32 @pthread_mutex_unlock(ptr @pool_mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  ret void
}

; Offers a job to the workers. False if another loop has the pool.
define internal i1 @post_job(ptr %job) nounwind noinline optnone {
  %attempt = cmpxchg ptr @pool_taken, i32 0, i32 1 acquire monotonic
  %taken = extractvalue { i32, i1 } %attempt, 1
  br i1 %taken, label %post, label %done
post:
  call void @start_workers()
  store ptr %job, ptr @current_job
  atomicrmw add ptr @gate, i64 u0x180000000 seq_cst ; The next serial number, and open.
  %sleepers = load atomic i32, ptr @sleeping_workers seq_cst, align 4
  %all_awake = icmp eq i32 %sleepers, 0
  br i1 %all_awake, label %done, label %rouse
rouse:
  call void @wake(ptr @job_posted)
  br label %done
done:
  ret i1 %taken
}

; Closes the gate, waits for the workers inside while watching for Ctrl-C, and frees the pool.
define internal void @finish_job(ptr %arena, ptr %stop) nounwind noinline optnone {
entry:
  atomicrmw and ptr @gate, i64 u0xFFFFFFFF7FFFFFFF seq_cst
  br label %check
check:
  %spins = phi i64 [0, %entry], [%more_spins, %yield], [%spins, %sleep]
  %busy = call i1 @workers_inside()
  br i1 %busy, label %wait, label %done
wait:
  %patient = icmp ult i64 %spins, 200
  br i1 %patient, label %yield, label %sleep
yield:
  call i32 @sched_yield()
  %more_spins = add i64 %spins, 1
  br label %check
sleep:
  call void @await_workers()
  call i1 @poll_signals(ptr %arena, ptr %stop)
  br label %check
done:
  store atomic i32 0, ptr @pool_taken release, align 4
  ret void
}

define internal i1 @workers_inside() nounwind alwaysinline {
  %gate = load atomic i64, ptr @gate seq_cst, align 8
  %inside = and i64 %gate, u0x7FFFFFFF
  %any = icmp ne i64 %inside, 0
  ret i1 %any
}

; Sleeps until a worker leaves, or for 100 ms.
define internal void @await_workers() nounwind noinline optnone {
  %deadline = alloca %Timespec
  call i32 @clock_gettime(i32 0, ptr %deadline) ; CLOCK_REALTIME
  %nanoseconds.at = getelementptr %Timespec, ptr %deadline, i32 0, i32 1
  %seconds = load i64, ptr %deadline
  %nanoseconds = load i64, ptr %nanoseconds.at
  %later = add i64 %nanoseconds, 100000000
  %carry = udiv i64 %later, 1000000000
  %fraction = urem i64 %later, 1000000000
  %whole = add i64 %seconds, %carry
  store i64 %whole, ptr %deadline
  store i64 %fraction, ptr %nanoseconds.at
  call i32 @pthread_mutex_lock(ptr @pool_mutex)
  store atomic i32 1, ptr @sleeping_caller seq_cst, align 4
  %busy = call i1 @workers_inside()
  br i1 %busy, label %sleep, label %done
sleep:
  call i32 @pthread_cond_timedwait(ptr @job_left, ptr @pool_mutex, ptr %deadline)
  br label %done
done:
  store atomic i32 0, ptr @sleeping_caller seq_cst, align 4
  call i32 @pthread_mutex_unlock(ptr @pool_mutex)
  ret void
}

; Workers are numbered from 1, the caller being thread 0. If the system refuses one, the others do its share.
define internal void @start_workers() nounwind noinline optnone {
entry:
  %attributes = alloca [128 x i8], align 16
  %thread.at = alloca ptr
  br label %check
check:
  %workers = load i64, ptr @workers
  %number = add i64 %workers, 1
  %wanted = call i1 @is_wanted(i64 %number)
  br i1 %wanted, label %start, label %done
start:
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 8388608) ; As deep as a main thread, on every system.
  %argument = inttoptr i64 %number to ptr
  %error = call i32 @pthread_create(ptr %thread.at, ptr %attributes, ptr @worker, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %ok = icmp eq i32 %error, 0
  br i1 %ok, label %started, label %done
started:
  %thread = load ptr, ptr %thread.at
  call i32 @pthread_detach(ptr %thread)
  store i64 %number, ptr @workers
  br label %check
done:
  ret void
}

define internal i1 @is_wanted(i64 %number) nounwind alwaysinline {
  %count = call i64 @enzpy_threads()
  %wanted = icmp ult i64 %number, %count
  ret i1 %wanted
}

define internal ptr @worker(ptr %argument) nounwind noinline optnone {
entry:
  %number = ptrtoint ptr %argument to i64
  br label %idle
idle:
  %served = phi i64 [0, %entry], [%served, %park], [%served, %join], [%serial, %serve], [%serial, %tell_caller]
  %gate = call i64 @await_job(i64 %served)
  %wanted = call i1 @is_wanted(i64 %number)
  br i1 %wanted, label %join, label %park
park:
  call void @await_being_wanted(i64 %number)
  br label %idle
join:
  %with_us = add i64 %gate, 1
  %attempt = cmpxchg ptr @gate, i64 %gate, i64 %with_us seq_cst monotonic
  %joined = extractvalue { i64, i1 } %attempt, 1
  br i1 %joined, label %serve, label %idle
serve:
  %serial = lshr i64 %gate, 31
  %job = load ptr, ptr @current_job
  call void @run_tasks(ptr %job)
  atomicrmw sub ptr @gate, i64 1 seq_cst
  %caller_sleeps = load atomic i32, ptr @sleeping_caller seq_cst, align 4
  %must_tell = icmp ne i32 %caller_sleeps, 0
  br i1 %must_tell, label %tell_caller, label %idle
tell_caller:
  call void @wake(ptr @job_left)
  br label %idle
}

; Whether the gate is open on a job other than the one served last, which is given by its serial number and open bit.
define internal i1 @offers_job(i64 %gate, i64 %served) nounwind alwaysinline {
  %serial = lshr i64 %gate, 31
  %open = trunc i64 %serial to i1
  %new = icmp ne i64 %serial, %served
  %offered = and i1 %open, %new
  ret i1 %offered
}

; Returns the gate once it offers a job. A worker woken too late for one job spins again, to be in time for the next.
define internal i64 @await_job(i64 %served) nounwind noinline optnone {
entry:
  br label %check
check:
  %spins = phi i64 [0, %entry], [%more_spins, %yield], [0, %awake]
  %gate = load atomic i64, ptr @gate monotonic, align 8
  %offered = call i1 @offers_job(i64 %gate, i64 %served)
  br i1 %offered, label %done, label %wait
wait:
  %patient = icmp ult i64 %spins, 200
  br i1 %patient, label %yield, label %retire
yield:
  call i32 @sched_yield()
  %more_spins = add i64 %spins, 1
  br label %check
retire:
  call i32 @pthread_mutex_lock(ptr @pool_mutex)
  atomicrmw add ptr @sleeping_workers, i32 1 seq_cst
  %last_look = load atomic i64, ptr @gate seq_cst, align 8
  %just_offered = call i1 @offers_job(i64 %last_look, i64 %served)
  br i1 %just_offered, label %awake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @job_posted, ptr @pool_mutex)
  br label %awake
awake:
  atomicrmw sub ptr @sleeping_workers, i32 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @pool_mutex)
  br label %check
done:
  ret i64 %gate
}

; Parks a worker that the thread count has left out, where posting a job does not wake it.
define internal void @await_being_wanted(i64 %number) nounwind noinline optnone {
entry:
  call i32 @pthread_mutex_lock(ptr @pool_mutex)
  br label %check
check:
  %wanted = call i1 @is_wanted(i64 %number)
  br i1 %wanted, label %done, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @count_changed, ptr @pool_mutex)
  br label %check
done:
  call i32 @pthread_mutex_unlock(ptr @pool_mutex)
  ret void
}
