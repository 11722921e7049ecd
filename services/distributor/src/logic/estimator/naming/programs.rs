//! What is known of common programs' command lines.

use super::{
    options::Options,
    words::{SHELLS, TRIVIA, unversioned},
};

/// A program that runs the rest of its command line.
pub(super) struct Wrapper {
    /// The subcommand that does so, as in `conda run`.
    pub verb: Option<&'static str>,
    pub options: Options,
    pub operand: Operand,
}

/// What stands between a wrapper's options and the command.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operand {
    None,
    /// One word, such as the duration of `timeout`.
    One,
    /// An image, which may have a program of its own.
    Image,
}

const CONDA: Options = Options::new("npr", "--name --prefix --cwd --root-prefix");
const DOCKER: Options = Options::new(
    "Hacehlmpuvw",
    "--add-host --cap-add --cap-drop --context --cpus --cpuset-cpus --device --entrypoint --env \
     --env-file --gpus --group-add --host --hostname --ipc --label --log-driver --memory \
     --memory-swap --mount --name --net --network --pid --platform --publish --pull --runtime \
     --security-opt --shm-size --tmpfs --ulimit --user --userns --volume --volumes-from --workdir",
);
const MPI: Options = Options::new(
    "",
    "-H -N -c -f -host -hostfile -hosts -machinefile -n -np -ppn -wdir -x --bind-to --host \
     --hostfile --map-by --np --wdir",
);
const SINGULARITY: Options = Options::new(
    "BHSWo",
    "--app --bind --cwd --env --env-file --home --mount --no-mount --overlay --pwd --scratch \
     --workdir",
);
const UV: Options = Options::new(
    "pw",
    "--cache-dir --config-file --directory --env-file --extra --from --group --index --index-url \
     --package --project --python --with --with-editable --with-requirements",
);

#[rustfmt::skip]
pub(super) fn wrapper(program: &str, verb: Option<&str>) -> Option<Wrapper> {
    let (new, run, exec) = (Options::new, Some("run"), Some("exec"));
    let (verb, options, operand) = match program {
        "busybox" | "command" | "nohup" | "setsid" | "unbuffer" => (None, Options::NONE, Operand::None),
        "chrt" | "taskset" => (None, Options::NONE, Operand::One),
        "env" => (None, new("Cu", "--chdir --unset").code("S", "--split-string"), Operand::None),
        "exec" => (None, new("a", ""), Operand::None),
        "flock" => (None, new("Ew", "--conflict-exit-code --timeout --wait").code("c", "--command"), Operand::One),
        "ionice" => (None, new("cn", "--class --classdata"), Operand::None),
        "mpiexec" | "mpirun" => (None, MPI, Operand::None),
        "nice" => (None, new("n", "--adjustment"), Operand::None),
        "npx" => (None, new("p", "--package").code("c", "--call"), Operand::None),
        "numactl" => (None, new("CNimp", "--cpunodebind --interleave --membind --physcpubind"), Operand::None),
        "stdbuf" => (None, new("eio", "--error --input --output"), Operand::None),
        "sudo" | "doas" => (None, new("CDgpu", "--chdir --group --user"), Operand::None),
        "time" => (None, new("fo", "--format --output"), Operand::None),
        "timeout" => (None, new("ks", "--kill-after --signal"), Operand::One),
        "uvx" => (None, UV, Operand::None),
        "xargs" => (None, new("EILPadns", "--arg-file --delimiter --max-args --max-procs"), Operand::None),
        "xvfb-run" => (None, new("efnps", "--server-args --server-num"), Operand::None),
        "apptainer" | "singularity" if verb == run => (run, SINGULARITY, Operand::Image),
        "apptainer" | "singularity" => (exec, SINGULARITY, Operand::One),
        "bundle" | "pnpm" => (exec, Options::NONE, Operand::None),
        "conda" | "mamba" | "micromamba" => (run, CONDA, Operand::None),
        "docker" | "podman" if verb == exec => (exec, DOCKER, Operand::One),
        "docker" | "podman" => (run, DOCKER, Operand::Image),
        "hatch" | "pdm" | "pipenv" | "pipx" | "pixi" | "poetry" => {
            (run, new("CPep", "--directory --environment --manifest-path --project --spec"), Operand::None)
        }
        "uv" => (run, UV, Operand::None),
        _ => return None,
    };
    Some(Wrapper { verb, options, operand })
}

pub(super) fn interpreter(program: &str) -> Option<Options> {
    let new = Options::new;
    Some(match unversioned(program) {
        "python" | "pypy" => new("WX", "--check-hash-based-pycs").code("c", ""),
        "perl" => new("IMm", "").code("eE", ""),
        "ruby" => new("CEIr", "").code("e", ""),
        "node" | "nodejs" => new("Cr", "--conditions --env-file --import --loader --require")
            .code("", "-e -p -pe --eval --print"),
        "Rscript" => Options::NONE.code("e", ""),
        "julia" => new("CJLpt", "--load --procs --sysimage --threads").code("eE", "--eval"),
        "lua" | "luajit" => new("l", "").code("e", ""),
        "php" => new("cdz", "").code("r", ""),
        "java" => new(
            "",
            "-classpath -cp -p --add-exports --add-modules --add-opens --class-path --module-path",
        ),
        _ => return None,
    })
}

/// For a program that is known to have subcommands, the options that may come before them.
#[rustfmt::skip]
pub(super) fn options_before_subcommand(program: &str) -> Option<Options> {
    let new = Options::new;
    // A jar is usually named with its version, as in `gatk-package-4.6.0.0-local.jar`.
    let name = match program.strip_suffix(".jar") {
        Some(jar) => jar.split(['-', '_']).next().unwrap_or(jar),
        None => program,
    };
    Some(match unversioned(name) {
        "aws" | "az" | "gcloud" | "gsutil" => new("ho", "--endpoint-url --output --profile --project --region"),
        "cargo" => new("CZ", "--color --config"),
        "gatk" => new("", "--java-options"),
        "git" => new("Cc", "--git-dir --namespace --work-tree"),
        "go" => new("C", ""),
        "helm" | "kubectl" => new("n", "--context --kubeconfig --namespace"),
        "hg" => new("R", "--config --cwd --repository"),
        "nextflow" => new("", "-C -c -config -log"),
        "npm" | "yarn" => new("w", "--cwd --prefix --workspace"),
        "rclone" | "restic" => new("r", "--config --repo"),
        "apt" | "apt-get" | "bamtools" | "bcftools" | "bedtools" | "borg" | "bwa" | "bwa-mem"
        | "cellranger" | "cnvkit.py" | "csvtk" | "delly" | "diamond" | "dotnet" | "dvc" | "fgbio"
        | "foldseek" | "gmx" | "gmx_mpi" | "kallisto" | "macs" | "mash" | "mmseqs" | "openssl"
        | "picard" | "pip" | "qiime" | "salmon" | "sambamba" | "samtools" | "seqkit" | "seqtk"
        | "sourmash" | "svn" | "terraform" | "umi_tools" | "vg" => Options::NONE,
        name => wrapper(name, None).filter(|wrapper| wrapper.verb.is_some())?.options,
    })
}

/// Programs whose subcommands have subcommands, as in `aws s3 cp`.
pub(super) fn has_two_levels(program: &str) -> bool {
    matches!(program, "aws" | "az" | "gcloud" | "npm" | "qiime")
}

/// Programs whose first argument is known to be data.
#[rustfmt::skip]
pub(super) fn has_no_subcommands(program: &str) -> bool {
    TRIVIA.contains(&program) || matches!(
        program,
        // The shell's own.
        "alias" | "break" | "continue" | "declare" | "echo" | "eval" | "false" | "function" | "kill"
        | "let" | "local" | "popd" | "printf" | "pushd" | "read" | "readonly" | "return" | "select"
        | "shift" | "true" | "type"
        // Files and text.
        | "awk" | "base32" | "base64" | "basename" | "bc" | "cat" | "chgrp" | "chmod" | "chown" | "cmp"
        | "comm" | "cp" | "csplit" | "cut" | "date" | "dd" | "df" | "diff" | "dirname" | "du" | "egrep"
        | "expand" | "expr" | "factor" | "fgrep" | "file" | "find" | "fmt" | "fold" | "gawk" | "grep"
        | "head" | "hexdump" | "hostname" | "iconv" | "id" | "install" | "join" | "jq" | "killall"
        | "ln" | "logger" | "ls" | "mawk" | "mkdir" | "mkfifo" | "mktemp" | "mv" | "nl" | "od" | "paste"
        | "patch" | "pgrep" | "pkill" | "printenv" | "ps" | "pv" | "readlink" | "realpath" | "rev" | "rg"
        | "rm" | "rmdir" | "sed" | "seq" | "shred" | "shuf" | "sleep" | "sort" | "split" | "stat"
        | "strings" | "sync" | "tac" | "tail" | "tee" | "touch" | "tr" | "truncate" | "uniq" | "unlink"
        | "wc" | "which" | "xxd" | "yes"
        // Checksums and archives.
        | "b2sum" | "cksum" | "md5sum" | "sha1sum" | "sha224sum" | "sha256sum" | "sha384sum"
        | "sha512sum" | "shasum" | "bgzip" | "brotli" | "bunzip2" | "bzcat" | "bzip2" | "gunzip" | "gzip"
        | "lz4" | "lzma" | "pbzip2" | "pigz" | "tar" | "unxz" | "unzip" | "unzstd" | "xz" | "xzcat"
        | "zcat" | "zgrep" | "zip" | "zstd" | "zstdcat"
        // Networks, compilers, media and sequences.
        | "curl" | "dig" | "ping" | "rsync" | "scp" | "ssh" | "wget" | "cc" | "clang" | "g++" | "gcc"
        | "gfortran" | "latex" | "pdflatex" | "rustc" | "convert" | "ffmpeg" | "ffprobe" | "flac"
        | "lame" | "pandoc" | "sox" | "x264" | "x265" | "bowtie" | "bowtie2" | "fastqc" | "hisat2"
        | "minimap2"
    )
}

/// Whether a word is certain to be a program, where it might also be an argument.
pub(super) fn is_known(word: &str) -> bool {
    SHELLS.contains(&word)
        || wrapper(word, None).is_some()
        || interpreter(word).is_some()
        || options_before_subcommand(word).is_some()
        || has_no_subcommands(word)
        || [".R", ".pl", ".py", ".sh"]
            .iter()
            .any(|end| word.ends_with(end))
}
