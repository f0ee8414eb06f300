//! A store of results on disk, each under the hash of all that it depends on.
//!
//! An entry is renamed into place and starts with a checksum, so a reader gets what was stored or nothing.
//! No failure of the cache is an error: the caller does the work again.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

const FOLDER_VARIABLE: &str = "CBANK_CACHE";
const LIMIT_VARIABLE: &str = "CBANK_CACHE_SIZE";
const DEFAULT_LIMIT: u64 = 512_000_000;

/// Entries are spread over this many folders by their first digit. Each is trimmed by itself, to its share
/// of the limit, so that a write never lists the whole cache.
const SHARDS: u64 = 16;
const HASH_BYTES: usize = 32;
/// Only files whose names start with this are ever deleted, since the folder may hold others.
const PREFIX: &str = "cbank-entry-";

/// All that a result depends on.
#[derive(Clone)]
pub struct CacheKey(Sha256);

impl CacheKey {
    /// `kind` names the result and the version of its format.
    pub fn new(kind: &str) -> Self {
        Self(Sha256::new()).with(kind)
    }

    /// Adds one more input.
    #[must_use]
    pub fn with(self, input: impl AsRef<[u8]>) -> Self {
        let (input, length) = (input.as_ref(), input.as_ref().len() as u64);
        Self(
            self.0
                .chain_update(length.to_le_bytes())
                .chain_update(input),
        )
    }

    /// It covers the key too, so that an entry under another's name is damaged.
    fn checksum(&self, value: &[u8]) -> [u8; HASH_BYTES] {
        self.clone().with(value).0.finalize().into()
    }
}

/// A cache that only this user can write to.
pub struct Cache {
    root: PathBuf,
    shard_limit: u64,
}

impl Cache {
    /// The cache that the environment names. It is `None` if that is turned off.
    pub fn from_environment() -> Result<Option<Self>> {
        let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty());
        let parse = |text: &OsStr| {
            let text = text.to_string_lossy();
            parse_size::parse_size(&*text).ok().with_context(|| {
                format!(
                    "`{text}` is not a valid value for {LIMIT_VARIABLE}: expected a size such as 2G"
                )
            })
        };
        let limit = variable(LIMIT_VARIABLE).map_or(Ok(DEFAULT_LIMIT), |it| parse(&it))?;
        let root = match variable(FOLDER_VARIABLE) {
            Some(folder) => (folder != "off").then(|| folder.into()),
            None => {
                (dirs::cache_dir().filter(|it| is_in_own_folder(it))).map(|it| it.join("cbank"))
            }
        };
        Ok(root.map(|root| Self::at(root, limit)))
    }

    /// A cache of at most `limit` bytes. Its folder is made by the first write.
    pub fn at(root: impl Into<PathBuf>, limit: u64) -> Self {
        Self {
            root: root.into(),
            shard_limit: limit / SHARDS,
        }
    }

    /// What was stored under a key, if it is still there and whole.
    pub fn get(&self, key: &CacheKey) -> Option<Vec<u8>> {
        let path = self.path(key);
        self.check_folders(&path).ok()?;
        // Opening a pipe would wait for a writer.
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
        let mut file = File::options()
            .read(true)
            .custom_flags(flags)
            .open(path)
            .ok()?;
        let metadata = file.metadata().ok()?;
        if !is_private(&metadata) || !metadata.is_file() || metadata.len() > self.shard_limit {
            return None;
        }
        let (mut checksum, mut value) = ([0; HASH_BYTES], Vec::new());
        file.read_exact(&mut checksum).ok()?;
        file.read_to_end(&mut value).ok()?;
        _ = file.set_modified(SystemTime::now());
        (checksum == key.checksum(&value)).then_some(value)
    }

    /// Stores a value, and drops the entries that were used least recently to make room for it.
    pub fn put(&self, key: &CacheKey, value: &[u8]) {
        _ = self.try_put(key, value);
    }

    fn try_put(&self, key: &CacheKey, value: &[u8]) -> io::Result<()> {
        let path = self.path(key);
        let shard = path.with_file_name("");
        for folder in [&self.root, &shard] {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)?;
            check_private(folder)?;
        }
        if (HASH_BYTES + value.len()) as u64 <= self.shard_limit {
            // Its name starts as an entry's does, so one that a kill leaves behind is trimmed like any other.
            let name = path.file_name().unwrap_or_default();
            let mut file = tempfile::NamedTempFile::with_prefix_in(name, &shard)?;
            file.write_all(&key.checksum(value))?;
            file.write_all(value)?;
            file.persist(&path)?;
        }
        self.trim(&shard)
    }

    /// Other processes may add and remove entries meanwhile. The last to write sees them all.
    fn trim(&self, shard: &Path) -> io::Result<()> {
        let entry = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.strip_prefix(PREFIX)?;
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut entries = Vec::from_iter(fs::read_dir(shard)?.flatten().filter_map(entry));
        entries.sort_unstable();
        let mut newer_bytes = 0u64;
        for (_, bytes, path) in entries.into_iter().rev() {
            // One that is too large by itself must not push out the others.
            newer_bytes += if bytes > self.shard_limit { 0 } else { bytes };
            if bytes.max(newer_bytes) > self.shard_limit {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn path(&self, key: &CacheKey) -> PathBuf {
        let name = format!("{:x}", key.0.clone().finalize());
        self.root.join(&name[..1]).join(format!("{PREFIX}{name}"))
    }

    fn check_folders(&self, entry: &Path) -> io::Result<()> {
        check_private(&self.root).and_then(|()| check_private(&entry.with_file_name("")))
    }
}

/// Under `sudo`, the home folder may be another user's, who could not use what root makes there.
fn is_in_own_folder(path: &Path) -> bool {
    let nearest = path.ancestors().find_map(|it| it.metadata().ok());
    nearest.is_some_and(|it| is_own(&it))
}

fn check_private(folder: &Path) -> io::Result<()> {
    match is_private(&fs::metadata(folder)?) {
        true => Ok(()),
        false => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

/// Whoever can write an entry decides what cbank takes for true.
fn is_private(metadata: &Metadata) -> bool {
    is_own(metadata) && metadata.mode() & 0o022 == 0
}

fn is_own(metadata: &Metadata) -> bool {
    // SAFETY: `geteuid` touches no memory.
    metadata.uid() == unsafe { libc::geteuid() }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use super::*;

    fn key(number: u32) -> CacheKey {
        CacheKey::new("test").with(number.to_le_bytes())
    }

    fn cache(limit: u64) -> (Cache, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        (Cache::at(folder.path().join("new/cache"), limit), folder)
    }

    fn stored_bytes(cache: &Cache) -> u64 {
        let list = |folder| fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
        let files = list(cache.root.clone()).flat_map(list);
        files.map(|it| it.metadata().unwrap().len()).sum()
    }

    #[test]
    fn inputs_that_only_join_to_the_same_bytes_are_different_keys() {
        let (cache, _folder) = cache(DEFAULT_LIMIT);
        let key = |[a, b]: [&str; 2]| CacheKey::new("test").with(a).with(b);
        cache.put(&key(["ab", "c"]), b"value");
        assert_eq!(cache.get(&key(["ab", "c"])).unwrap(), b"value");
        assert_eq!(cache.get(&key(["a", "bc"])), None);
    }

    #[test]
    fn a_damaged_entry_is_a_miss_until_it_is_stored_again() {
        let (cache, _folder) = cache(DEFAULT_LIMIT);
        cache.put(&key(1), b"one");
        cache.put(&key(2), b"two");
        let [whole, another] = [1, 2].map(|it| fs::read(cache.path(&key(it))).unwrap());
        let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
        let flipped = (0..whole.len()).map(|at| {
            let mut bytes = whole.clone();
            bytes[at] ^= 1;
            bytes
        });
        for damaged in cut.chain(flipped).chain([another]) {
            fs::write(cache.path(&key(1)), damaged).unwrap();
            assert_eq!(cache.get(&key(1)), None);
            cache.put(&key(1), b"one");
            assert_eq!(cache.get(&key(1)).unwrap(), b"one");
        }
    }

    #[test]
    fn the_oldest_files_of_its_own_make_room() {
        let (cache, _folder) = cache(SHARDS * 3 * 1032);
        let shard = |key: &CacheKey| cache.path(key).with_file_name("");
        let neighbours = (0..).map(key).filter(|it| shard(it) == shard(&key(0)));
        let keys = Vec::from_iter(neighbours.take(4));
        let age = |path: &Path, seconds| {
            let time = SystemTime::now() - Duration::from_secs(seconds);
            File::open(path).unwrap().set_modified(time).unwrap();
        };
        for (key, seconds) in keys.iter().zip([30, 20, 10]) {
            cache.put(key, &[0; 1000]);
            age(&cache.path(key), seconds);
        }
        let (abandoned, foreign) = (
            cache.path(&keys[0]).with_extension("x"),
            shard(&keys[0]).join("0".repeat(2 * HASH_BYTES)),
        );
        for path in [&abandoned, &foreign] {
            fs::write(path, "half").unwrap();
            age(path, 40);
        }
        assert!(cache.get(&keys[0]).is_some());
        cache.put(&keys[3], &[0; 1000]);
        cache.put(&keys[1], &[0; 4000]);
        let are_kept = Vec::from_iter(keys.iter().map(|it| cache.get(it).is_some()));
        assert_eq!(are_kept, [true, false, true, true]);
        assert!(!abandoned.exists() && foreign.exists());
    }

    #[test]
    fn writers_side_by_side_keep_the_limit_and_never_mix_values() {
        let (cache, _folder) = cache(200_000);
        let value = |number: u32| number.to_le_bytes().repeat(1000);
        let work = || {
            let found = (0..200).filter_map(|number| {
                cache.put(&key(number), &value(number));
                Some((number, cache.get(&key(number))?))
            });
            found
                .inspect(|(number, it)| assert!(*it == value(*number)))
                .count()
        };
        let hits = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(work))
                .map(|it| it.join().unwrap())
        });
        assert!(hits.iter().all(|&it| it > 0));
        assert!((1..=200_000).contains(&stored_bytes(&cache)));
    }

    #[test]
    fn it_is_private_and_not_used_once_others_can_write_to_it() {
        let (cache, _folder) = cache(DEFAULT_LIMIT);
        cache.put(&key(1), b"one");
        let entry = cache.path(&key(1));
        let set_mode =
            |path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        for (path, mode) in entry.ancestors().zip([0o600, 0o700, 0o700]) {
            assert_eq!(path.metadata().unwrap().mode() & 0o777, mode);
            set_mode(path, mode | 0o020);
            assert_eq!(cache.get(&key(1)), None);
            set_mode(path, mode);
        }
        set_mode(&cache.root, 0o777);
        let bytes = stored_bytes(&cache);
        cache.put(&key(2), b"two");
        assert_eq!(stored_bytes(&cache), bytes);
    }
}
