//! `cloister apps`, `rollback`, `delete` and `new-era`.

use cloister_client::Result;
use cloister_wire::Label;
use cloister_wire::api::AppInfo;
use cloister_wire::manifest::Access;

use crate::Context;
use crate::output::note;

#[derive(clap::Args)]
pub struct App {
    /// The app's name
    app: Label,
}

pub async fn list(context: &Context) -> Result<()> {
    let apps = context.connect().await?.apps().await?;
    if apps.is_empty() && !context.output.json {
        note("You have no apps on this cluster.");
        return Ok(());
    }
    let width = apps.iter().map(|app| app.name.as_str().len()).fold("APP".len(), usize::max);
    let row = |[name, version, access, functions]: [&str; 4]| {
        format!("{name:width$}  {version:12.12}  {access:6}  {functions}")
    };
    let mut rows = vec![row(["APP", "VERSION", "ACCESS", "FUNCTIONS"])];
    for (app, details) in apps.iter().filter_map(|app| Some((app, app.details.as_ref()?))) {
        let access = match details.access {
            Access::Owner => "owner",
            Access::Public => "public",
        };
        let functions: Vec<_> = details.functions.iter().chain(&details.workflows).map(Label::as_str).collect();
        let functions =
            if app.awaits.is_some() { "frozen: see `cloister new-era`".into() } else { functions.join(", ") };
        rows.push(row([app.name.as_str(), &version(app), access, &functions]));
    }
    context.output.report(&apps, rows.join("\n"))
}

pub async fn rollback(context: &Context, App { app }: App) -> Result<()> {
    let info = context.connect().await?.rollback(&app).await?;
    context.output.report(&info, format!("`{app}` is back at version {}", version(&info)))
}

pub async fn delete(context: &Context, App { app }: App) -> Result<()> {
    let info = context.connect().await?.delete(&app).await?;
    context.output.report(&info, format!("Deleted `{app}`. The name stays yours."))
}

pub async fn new_era(context: &Context, App { app }: App) -> Result<()> {
    let info = context.connect().await?.new_era(&app).await?;
    let text =
        format!("`{app}` goes on in era {}, at version {}. Check that its state is whole.", info.era, version(&info));
    context.output.report(&info, text)
}

fn version(app: &AppInfo) -> String {
    app.details.as_ref().and_then(|details| details.version).map_or("none".into(), |version| version.to_string())
}
