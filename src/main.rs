/// Records are made on one thread and dropped on another, which the system's allocator is slow at. This one also
/// gives memory back after a load.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// With several arenas, each holds on to its own peak, and so does the cache of each idle thread. sled asks for
/// 6 MB of zeroes for each database and uses little of it, so those are not written out.
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &[u8; 58] = b"narenas:1,tcache_max:1024,calloc_madvise_threshold:262144\0";

fn main() -> std::process::ExitCode {
    tandem_sync::cli::main()
}
