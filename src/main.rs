fn main() -> std::process::ExitCode {
    tandem_sync::cli::main()
}
