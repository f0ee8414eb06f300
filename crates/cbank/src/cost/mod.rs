//! `cbank cost`: what given addresses cost from each placement.

mod expression;
mod pattern;
mod render;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use cbank_binary::Arch;
use cbank_model::{BANK_BYTES, Placement, Profile, Sm, WarpCost};
use cbank_opt::Options;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::output::Output;
use crate::settings::{Format, ProfileFile, parse_arch};
use crate::{files, terminal};
use pattern::{Line, Reads};

/// Work out what a read costs from each placement, given the addresses that lanes read
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cbank cost 12@0,4@4
  cbank cost 'tid % 4'
  cbank cost random --table 16384 --reads 100
  cbank cost 32@0xFF20 24@0xFF20,8@0xFF21 / 32@0xFF22 26@0xFF22,6@0xFF23")]
pub struct Arguments {
    /// One warp each: groups of LANES@ADDRESS in bytes, or an element's index as an expression in
    /// tid, lane, warp, block and random. A / starts the next block. A file's name reads that file
    #[arg(value_name = "WARP", required_unless_present = "file")]
    warps: Vec<String>,

    /// A file with a warp on each line, and an empty line between blocks
    #[arg(long, conflicts_with = "warps")]
    file: Option<PathBuf>,

    /// The bytes that each lane reads. The default is 4, or less if the addresses demand it
    #[arg(long, value_name = "BYTES", value_parser = PossibleValuesParser::new(["1", "2", "4", "8", "16"]).try_map(|it| it.parse::<u32>()))]
    width: Option<u32>,

    /// The table's size. The default is what the lanes cover, or 1024 with random
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..=BANK_BYTES))]
    table: Option<u64>,

    /// How many such reads each warp makes, which decides whether a copy pays
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    reads: u32,

    /// The blocks run on one SM and share its caches. By default each has its own
    #[arg(long)]
    one_sm: bool,

    /// The GPU's architecture, if it is not the profile's. The figures are then estimates
    #[arg(long, value_parser = parse_arch)]
    arch: Option<Arch>,

    #[command(flatten)]
    profile: ProfileFile,

    /// How to print the result
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

/// All the warps, served from one placement.
struct Served {
    placement: Placement,
    warps: Vec<WarpCost>,
    shared_bytes: u64,
    /// One read by every warp.
    read_cycles: f64,
    /// Every block's copy.
    staging_cycles: f64,
    total_cycles: f64,
}

struct Answer {
    profile: Profile,
    reads: Reads,
    repeats: u32,
    /// The placements that the table fits in.
    served: Vec<Served>,
}

impl Answer {
    fn best(&self) -> Placement {
        let best = self
            .served
            .iter()
            .min_by(|a, b| a.total_cycles.total_cmp(&b.total_cycles));
        best.map_or(Placement::Constant, |best| best.placement)
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    Output::stdout().refuse_inputs(arguments.profile.path())?;
    let mut options = Options::default();
    options.profile = arguments.profile.read()?;
    let profile = options.costs().for_arch(
        arguments
            .arch
            .map_or(options.costs().arch, |arch| arch.number),
    );
    let reads = read_input(arguments)?;
    let serve = |&placement: &Placement| serve(&profile, placement, &reads, arguments);
    let answer = Answer {
        served: Placement::ALL.iter().filter_map(serve).collect(),
        repeats: arguments.reads,
        profile,
        reads,
    };
    terminal::print(&match arguments.format {
        Format::Text => render::text(&answer),
        Format::Json => render::json(&answer),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn read_input(arguments: &Arguments) -> Result<Reads> {
    let parse = |lines: Vec<Line>| pattern::parse(&lines, arguments.width, arguments.table);
    let parse_file = |path: &PathBuf| {
        Output::stdout().refuse_inputs([path])?;
        let read = || files::read_text(std::fs::File::open(path)?);
        let text = read().with_context(|| format!("cannot read {}", path.display()))?;
        // Some programs quote every cell.
        let text = text.replace(['\u{feff}', '\0', '"'], "");
        let lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
        let place = |number| format!("{}:{number}", path.display());
        parse(
            lines
                .map(|(number, text)| Line {
                    text,
                    place: place(number),
                })
                .collect(),
        )
    };
    if let Some(path) = &arguments.file {
        return parse_file(path);
    }
    let typed = arguments.warps.iter().map(|text| Line {
        text,
        place: format!("`{text}`"),
    });
    parse(typed.collect()).or_else(|error| match &arguments.warps[..] {
        [only] if std::fs::metadata(only).is_ok_and(|it| !it.is_dir()) => parse_file(&only.into()),
        _ => Err(error),
    })
}

fn serve(
    profile: &Profile,
    placement: Placement,
    reads: &Reads,
    arguments: &Arguments,
) -> Option<Served> {
    let empty_sm = || Sm::new(profile, placement, reads.width, reads.table_bytes);
    let mut sm = empty_sm()?;
    let (mut warps, mut staging_cycles) = (Vec::new(), 0.0);
    for block in reads.warps.chunk_by(|a, b| a.block == b.block) {
        if !arguments.one_sm {
            sm = empty_sm()?;
        }
        staging_cycles += sm.staging_cycles();
        warps.extend(block.iter().map(|warp| sm.read(&warp.lanes)));
    }
    let read_cycles: f64 = warps.iter().map(|warp| warp.throughput.total()).sum();
    Some(Served {
        placement,
        warps,
        shared_bytes: sm.shared_bytes(),
        read_cycles,
        staging_cycles,
        total_cycles: f64::from(arguments.reads) * read_cycles + staging_cycles,
    })
}
