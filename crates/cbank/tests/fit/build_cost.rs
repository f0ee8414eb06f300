//! How often and how many at a time ptxas runs: the cache, and the build's job limit.

use cbank_testkit::tool;

use crate::workshop::{Workshop, assert_has};

const OPTIMIZE: &str = "cbank optimize substitute.ptx -o out.ptx";

impl Workshop {
    /// A ptxas that runs a script before each assembly.
    fn install_ptxas(&self, script: &str) {
        let real = format!("exec '{}' \"$@\"", tool("ptxas").display());
        self.install(
            "ptxas",
            &format!("[ \"$1\" = --version ] && {real}\n{script}\n{real}"),
        );
    }

    /// The lines that a command's ptxas runs add to the file `runs`.
    fn runs_of(&self, line: &str) -> Vec<String> {
        self.write("runs", "");
        self.says(line, 0);
        self.read("runs").lines().map(String::from).collect()
    }
}

#[test]
fn the_cache_answers_for_the_same_code_and_ptxas_unless_it_is_damaged() {
    let workshop = Workshop::with_example();
    workshop.install_ptxas("echo >> runs");
    let runs = |settings: &str| {
        let line = format!("unset CBANK_CACHE; XDG_CACHE_HOME=$PWD/home {settings} {OPTIMIZE}");
        (workshop.runs_of(&line).len(), workshop.read("out.ptx"))
    };
    let (all, ptx) = runs("CBANK_CACHE=off");
    assert!(all >= 2 && !workshop.path("home").exists());
    let [cold, warm] = [all, 0].map(|it| (it, ptx.clone()));
    assert_eq!([runs(""), runs("")], [cold.clone(), warm.clone()]);
    assert_eq!(runs("CBANK_PLACE=shared").0, all / 2);
    assert_eq!(runs("CBANK_CACHE=elsewhere"), cold);

    workshop.says("truncate --size=-1 home/cbank/*/*", 0);
    assert_eq!([runs(""), runs("")], [cold.clone(), warm]);
    workshop.install_ptxas("echo another >> runs");
    assert_eq!(runs(""), cold);
    workshop.says("chmod g+w home/cbank", 0);
    assert_eq!(runs(""), cold);
    assert_eq!(runs("CBANK_CACHE=substitute.cu"), cold);
    assert_eq!(runs("CBANK_CACHE=small CBANK_CACHE_SIZE=1k"), cold);
    assert_eq!(workshop.says("find small -type f", 0), "");
}

#[test]
fn the_cache_tells_ptxas_flags_apart_also_in_a_file() {
    let workshop = Workshop::with_example();
    let entries = |flags: &str| {
        let build =
            format!("CBANK_CACHE=cache cbank nvcc -arch=sm_90 -cubin {flags} substitute.cu");
        workshop
            .says(&format!("{build} 2> /dev/null && find cache -type f"), 0)
            .lines()
            .count()
    };
    assert_eq!(
        [entries(""), entries(""), entries("-Xptxas -O2")],
        [2, 2, 4]
    );
    for (contents, count) in [("-O2", 6), ("-O1", 8), ("-O2", 8)] {
        workshop.write("flags", contents);
        assert_eq!(entries("-Xptxas --options-file,flags"), count);
    }
    workshop.write("outer", "--options-file flags");
    assert_eq!(entries("-Xptxas --options-file,outer"), 8);
}

#[test]
fn what_ptxas_could_not_write_whole_is_not_kept() {
    let workshop = Workshop::with_example();
    let cut_short = format!(
        "if [ -e full ]; then '{}' \"$@\"; for word; do case $word in *.cubin) truncate -s 99 $word;; esac; done; exit; fi",
        tool("ptxas").display()
    );
    workshop.install_ptxas(&cut_short);
    let line = format!("CBANK_CACHE=cache {OPTIMIZE}");
    workshop.says(&format!("touch full; {line}"), 2);
    workshop.says(&format!("rm full; {line}"), 0);
}

#[test]
fn a_bad_limit_is_an_error() {
    let workshop = Workshop::with_example();
    for (name, value) in [("CBANK_JOBS", "0"), ("CBANK_CACHE_SIZE", "plenty")] {
        for command in [OPTIMIZE, "cbank nvcc -c substitute.cu"] {
            assert_has(
                &workshop.says(&format!("{name}={value} {command}"), 2),
                &[value, name],
            );
        }
    }
}

/// Each run notes how many are running. The first ones wait, for a while, until `$EXPECTED` have started.
const COUNT_RUNNING: &str = "mkdir -p running; touch running/$$; ls running | wc -l >> runs
    for tick in $(seq 600); do [ $(wc -l < runs) -ge $EXPECTED ] && break; sleep 0.1; done
    sleep 0.1; rm running/$$";

#[test]
fn assemblies_run_side_by_side_within_the_job_limit() {
    let workshop = Workshop::with_example();
    workshop.install_ptxas(COUNT_RUNNING);
    workshop.write(
        "Makefile",
        format!("lent:\n\t+{OPTIMIZE}\nplain:\n\t{OPTIMIZE}\n"),
    );
    workshop.install("ninja", "\"$@\"; exit");
    // A toolkit whose ptxas is the script.
    let real = tool("");
    let real = real.display();
    workshop.says(
        &format!("cp '{real}'/nvcc* bin && ln -s '{real}'/../include '{real}'/../nvvm ."),
        0,
    );
    for (line, expected) in [
        (format!("CBANK_JOBS=1 {OPTIMIZE}"), 1),
        (format!("CBANK_JOBS=3 {OPTIMIZE}"), 3),
        ("CBANK_JOBS=8 make -j2 lent".into(), 2),
        ("CBANK_JOBS=2 make -j8 lent".into(), 2),
        ("make plain".into(), 1),
        (format!("ninja {OPTIMIZE}"), 1),
        (
            format!("MAKEFLAGS=--jobserver-auth=3,4 CBANK_JOBS=2 {OPTIMIZE} 3>&- 4>&-"),
            2,
        ),
        ("cbank nvcc --threads 1 -ptx substitute.cu".into(), 1),
        ("ninja cbank nvcc --threads 2 -ptx substitute.cu".into(), 2),
    ] {
        let counts = workshop.runs_of(&format!("export EXPECTED={expected}; {line}"));
        let most = counts.iter().map(|it| it.parse::<u32>().unwrap()).max();
        assert_eq!(most, Some(expected), "{line}");
    }
}
