//! `plimsoll deploy`: from a folder to services that are live on every gateway.

use std::{
    fs::{self, File},
    io::{Read, Seek},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use plimsoll_bus::Settings;
use plimsoll_gateway::{Deployment, Offered};
use plimsoll_protocol::Size;
use plimsoll_wire::{
    Login,
    registry::{Deploy, Deployed, MAX_FILE_BYTES, Offer},
};

use super::{change, deployed, try_out};
use crate::{connect, jobs::bundle, nats_config::Holder, show};

const FILE: &str = "services.toml";

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Each service is first tried on a node. If one cannot start, nothing changes.

Examples:
  plimsoll deploy .
  plimsoll services --rollback embed")]
pub(crate) struct Args {
    /// A folder with the services' code, and a services.toml
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub(crate) async fn run(connect: Settings, Args { folder }: Args) -> anyhow::Result<()> {
    let path = folder.join(FILE);
    ensure!(
        !folder.is_file(),
        "{folder:?} is no folder: give the one that has {FILE}"
    );
    let bytes = read(&path).with_context(|| format!("cannot read {path:?}"))?;
    let parse =
        |bundle: &str| Deployment::read(&bytes, bundle).with_context(|| path.display().to_string());
    parse("unknown")?;
    if let Some(Holder::Person(Login::User(user))) = Holder::of(&connect) {
        bail!("the user {user} may not deploy: ask an admin");
    }

    let by = connect::owner(&connect);
    let client = connect::client(connect).await?;
    let before = deployed(&client).await?;
    let cannot_upload = || format!("cannot upload {folder:?}");
    let (top, checked) = (folder.clone(), bytes.clone());
    let archive = tokio::task::spawn_blocking(move || pack(&top, &checked)).await?;
    let archive = tokio::fs::File::from(archive.with_context(cannot_upload)?);
    let bundle = (client.upload_shared(archive).await).with_context(cannot_upload)?;
    let Deployment { text, services, .. } = parse(&bundle)?;
    for service in &services {
        try_out(&client, service).await?;
    }

    let offer = |service: &Offered| Offer {
        name: service.name.clone(),
        label: service.label.clone(),
    };
    let request = Deploy {
        by,
        bundle,
        text,
        services: services.iter().map(offer).collect(),
    };
    change(&client, "services.deploy", &request).await?;
    let after = deployed(&client).await?;
    for Offered { name, .. } in &services {
        let number = |all| version(all, name, &request.bundle);
        let state = match (number(&before), number(&after)) {
            (Some((n, true)), Some((_, true))) => format!("unchanged, version {n} stays live"),
            (Some(_), Some((n, true))) => {
                format!("unchanged since version {n}, which is live again")
            }
            (None, Some((n, true))) => format!("version {n} is live"),
            _ => "it was live, but another change has followed".into(),
        };
        show::line(format_args!("{name}: {state}"))?;
    }
    Ok(())
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let found = fs::metadata(path)?;
    ensure!(found.is_file(), "it is no plain file");
    let most = Size(MAX_FILE_BYTES as u64);
    ensure!(found.len() <= most.0, "it is larger than {most}");
    Ok(fs::read(path)?)
}

/// Packs the folder, and makes sure that the archive has the file as it was checked.
fn pack(folder: &Path, checked: &[u8]) -> anyhow::Result<File> {
    let mut archive = bundle::pack(folder)?;
    // A link within the folder stays one.
    let (top, real) = (folder.canonicalize()?, folder.join(FILE).canonicalize()?);
    let name = real.strip_prefix(top).unwrap_or(Path::new(FILE));
    archive.rewind()?;
    let mut packed = Vec::new();
    for entry in tar::Archive::new(&archive).entries_with_seek()? {
        let entry = entry?;
        if entry.path()? == name {
            entry
                .take(checked.len() as u64 + 1)
                .read_to_end(&mut packed)?;
        }
    }
    ensure!(
        packed == checked,
        "{FILE} changed meanwhile, or is a link to what is left out"
    );
    Ok(archive)
}

/// The number of a service's version that has a bundle, and whether it is live.
fn version(all: &[Deployed], name: &str, bundle: &str) -> Option<(u32, bool)> {
    let service = all.iter().find(|service| service.name == name)?;
    let number = service
        .versions
        .iter()
        .find(|it| it.bundle == bundle)?
        .number;
    Some((number, service.live == Some(number)))
}
