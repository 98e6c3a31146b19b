//! A command against WASI 0.3, which answers with its input in capitals.

struct Command;
wasip3::cli::command::export!(Command);

impl wasip3::exports::cli::run::Guest for Command {
    async fn run() -> Result<(), ()> {
        let input = wasip3::cli::stdin::read_via_stream().0.collect().await;
        let (mut writer, reader) = wasip3::wit_stream::new();
        let write = async move { writer.write_all(input.to_ascii_uppercase()).await };
        let (written, _) =
            futures_lite::future::zip(wasip3::cli::stdout::write_via_stream(reader).into_future(), write).await;
        written.map_err(drop)
    }
}
