//! The system calls that the gateway may make. Those of the data path have no conditions, so the kernel allows them
//! from its cached bitmap without running the filter.

use std::collections::BTreeMap;

use nix::libc::*;
use seccompiler::{BackendError, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

#[rustfmt::skip]
const UNCONDITIONAL_CALLS: &[c_long] = &[
    // I/O on open descriptors.
    SYS_read, SYS_readv, SYS_pread64, SYS_write, SYS_writev, SYS_pwrite64, SYS_lseek, SYS_close,
    SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
    SYS_accept4, SYS_shutdown, SYS_getsockopt, SYS_getsockname, SYS_getpeername,
    // Polling, sleeping and clocks.
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_ppoll, SYS_eventfd2, SYS_futex,
    SYS_timerfd_create, SYS_timerfd_settime, SYS_nanosleep, SYS_clock_nanosleep, SYS_clock_gettime, SYS_gettimeofday,
    SYS_sched_yield, SYS_restart_syscall,
    // Memory.
    SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise, SYS_getrandom,
    // Threads, signals and exit.
    SYS_set_robust_list, SYS_rseq, SYS_sched_getaffinity, SYS_gettid, SYS_getpid, SYS_sigaltstack,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_wait4, SYS_exit, SYS_exit_group,
    // Name resolution.
    SYS_connect, SYS_fstat, SYS_newfstatat, SYS_uname,
];

/// Legacy calls, which aarch64 has only in the newer forms above.
#[cfg(target_arch = "x86_64")]
const LEGACY_CALLS: &[c_long] = &[SYS_epoll_wait, SYS_poll, SYS_stat];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_CALLS: &[c_long] = &[];

/// `VFIO_DEVICE_SET_IRQS`, which unmasks the accelerator's interrupt.
const VFIO_SET_IRQS: c_int = (b';' as c_int) << 8 | 110;
const SOCKET_TYPE: c_int = 0xf;
const FILE_WRITE_FLAGS: c_int = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;
const NEW_NAMESPACES: c_int =
    CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;

/// An argument's index, a mask, and the value that the masked argument must have.
type Condition = (u8, c_int, c_int);

const fn require_equal(index: u8, value: c_int) -> Condition {
    (index, !0, value)
}

const fn forbid_flags(index: u8, flags: c_int) -> Condition {
    (index, flags, 0)
}

pub fn build_rules() -> Result<BTreeMap<i64, Vec<SeccompRule>>, BackendError> {
    let mut calls: BTreeMap<_, _> =
        UNCONDITIONAL_CALLS.iter().chain(LEGACY_CALLS).map(|&call| (call, Vec::new())).collect();
    for (call, conditions) in list_conditional_calls() {
        let compile = |(index, mask, value): Condition| {
            let masked = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, masked, value.cast_unsigned().into())
        };
        let rule = SeccompRule::new(conditions.into_iter().map(compile).collect::<Result<_, _>>()?)?;
        calls.entry(call).or_default().push(rule);
    }
    Ok(calls)
}

/// A call is allowed if all the conditions of one of its entries hold.
fn list_conditional_calls() -> Vec<(c_long, Vec<Condition>)> {
    let mut rules = vec![
        // Creating threads, but not processes.
        (SYS_clone, vec![(0, CLONE_THREAD | NEW_NAMESPACES, CLONE_THREAD)]),
        (SYS_prctl, vec![require_equal(0, PR_SET_NAME)]),
        // `abort`.
        (SYS_tgkill, vec![require_equal(0, std::process::id().cast_signed())]),
        // Executable memory can be mapped, for NSS modules, but is never writable.
        (SYS_mmap, vec![forbid_flags(2, PROT_EXEC)]),
        (SYS_mmap, vec![forbid_flags(2, PROT_WRITE)]),
        (SYS_mprotect, vec![forbid_flags(2, PROT_EXEC)]),
        (SYS_openat, vec![forbid_flags(2, FILE_WRITE_FLAGS)]),
        #[cfg(target_arch = "x86_64")]
        (SYS_open, vec![forbid_flags(1, FILE_WRITE_FLAGS)]),
    ];
    let commands = [F_GETFD, F_SETFD, F_GETFL, F_DUPFD_CLOEXEC];
    rules.extend(commands.map(|command| (SYS_fcntl, vec![require_equal(1, command)])));
    // O_ASYNC would signal other processes.
    rules.push((SYS_fcntl, vec![require_equal(1, F_SETFL), forbid_flags(2, O_ASYNC)]));
    // No TUN ioctl is allowed, since those would reconfigure the device.
    let requests = [FIONBIO as c_int, FIONREAD as c_int, VFIO_SET_IRQS];
    rules.extend(requests.map(|request| (SYS_ioctl, vec![require_equal(1, request)])));
    let options = [
        (IPPROTO_IP, IP_MTU_DISCOVER),
        (IPPROTO_IP, IP_RECVERR),
        (IPPROTO_IPV6, IPV6_RECVERR),
        (IPPROTO_TCP, TCP_NODELAY),
    ];
    rules.extend(options.map(|(level, name)| (SYS_setsockopt, vec![require_equal(1, level), require_equal(2, name)])));
    // For DNS and CRL distribution points. Unix sockets are denied, since they could reach the host's services.
    for (kind, protocol) in [(SOCK_DGRAM, 0), (SOCK_DGRAM, IPPROTO_UDP), (SOCK_STREAM, 0)] {
        let rule =
            |family| (SYS_socket, vec![require_equal(0, family), (1, SOCKET_TYPE, kind), require_equal(2, protocol)]);
        rules.extend([AF_INET, AF_INET6].map(rule));
    }
    rules
}
