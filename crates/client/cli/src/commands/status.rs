//! `cloister status`.

use cloister_client::Result;
use cloister_wire::Origin;
use cloister_wire::api::MemberStatus;

use crate::Context;

pub async fn status(context: &Context) -> Result<()> {
    let status = context.connect().await?.members().await?;
    let address = |member: &MemberStatus| member.address.as_ref().map_or("unknown".into(), Origin::authority);
    let width = status.members.iter().map(|member| address(member).len()).fold("ADDRESS".len(), usize::max);
    let row = |[role, state, address, platform, measurement, lag]: [&str; 6]| {
        format!("{role:7}  {state:7}  {address:width$}  {platform:8}  {measurement:12.12}  {lag}").trim_end().to_owned()
    };
    let mut rows = vec![
        format!("Era {}, after {} hand-overs of witnesses.", status.era, status.handovers),
        row(["ROLE", "STATE", "ADDRESS", "PLATFORM", "MEASUREMENT", "LAG"]),
    ];
    for member @ MemberStatus { role, state, platform, measurement, lag_blocks, lag_ms, .. } in &status.members {
        let lag = [lag_ms.map(|ms| format!("{ms} ms")), lag_blocks.map(|blocks| format!("{blocks} blocks"))];
        let [platform, measurement] =
            [platform.map(|it| it.to_string()), measurement.as_ref().map(ToString::to_string)];
        let lag = lag.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let (platform, measurement) = (platform.unwrap_or_default(), measurement.unwrap_or_default());
        rows.push(row([&role.to_string(), state, &address(member), &platform, &measurement, &lag]));
    }
    context.output.report(&status, rows.join("\n"))
}
