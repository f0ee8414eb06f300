//! Tells by its name whether a driver call that has no handler may copy or order, as a future one might.

/// A word of every such call's name.
const WORDS: [&str; 12] = [
    "Async",
    "Memcpy",
    "Memset",
    "Launch",
    "Synchronize",
    "Wait",
    "Record",
    "Signal",
    "cuStream",
    "cuEvent",
    "cuGraphExec",
    "cuGraphInstantiate",
];

/// Calls that only ask, or that change a graph that is read when it is instantiated.
const HARMLESS_STARTS: [&str; 10] = [
    "cuStreamGet",
    "cuGraphExecGet",
    "cuGraphAdd",
    "cuGraphMemcpyNode",
    "cuGraphMemsetNode",
    "cuGraphEventRecordNode",
    "cuGraphEventWaitNode",
    "cuGraphExternalSemaphores",
    "cuStreamUpdateCaptureDependencies",
    // Creating one is recorded as something that cannot be followed.
    "cuGreenCtx",
];

const HARMLESS: [&str; 12] = [
    "cuEventCreate",
    "cuStreamIsCapturing",
    "cuStreamSetAttribute",
    "cuStreamCopyAttributes",
    "cuDeviceRegisterAsyncNotification",
    "cuDeviceUnregisterAsyncNotification",
    "cuEventCreateFromEGLSync",
    "cuEventCreateFromNVNSync",
    // A node keeps its kind, and these kinds are recorded whatever their parameters.
    "cuGraphExecHostNodeSetParams",
    "cuGraphExecBatchMemOpNodeSetParams",
    "cuGraphExecExternalSemaphoresSignalNodeSetParams",
    "cuGraphExecExternalSemaphoresWaitNodeSetParams",
];

pub fn may_matter(name: &str) -> bool {
    WORDS.iter().any(|word| name.contains(word)) && !is_harmless(name)
}

fn is_harmless(name: &str) -> bool {
    HARMLESS.contains(&name) || HARMLESS_STARTS.iter().any(|it| name.starts_with(it))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::recorder::handlers::handler;

    /// A program that makes these gets an incomplete run. They hand work to a graphics API or another machine.
    const NOT_FOLLOWED: [&str; 3] = [
        "cuStreamBeginCaptureToCig",
        "cuStreamEndCaptureToCig",
        "cuFabricCpyBatchAsync",
    ];
    /// These take an event, and only give it another handle.
    const HANDLES: [&str; 2] = ["cuIpcGetEventHandle", "cuIpcOpenEventHandle"];

    /// Each function of `cuda.h` as CUPTI names it, with its parameters.
    fn declared() -> Vec<(String, String)> {
        let header = cbank_testkit::toolkit().join("include/cuda.h");
        let header = std::fs::read_to_string(header).unwrap();
        // The versions that no compiler selects any more come last.
        let current = header
            .split("CUDA API versioning support")
            .collect::<Vec<_>>();
        let current = current[..current.len() - 1].concat();
        let is_name = |it: &&str| it.starts_with("cu");
        let renamed = BTreeMap::from_iter(current.lines().filter_map(|line| {
            let line = line.trim().strip_prefix("#define ")?;
            let mut names = line.split([' ', '(', ')']).filter(is_name);
            Some((names.next()?, names.next()?))
        }));
        let functions = current
            .split("CUresult CUDAAPI ")
            .skip(1)
            .filter_map(|text| {
                let (name, rest) = text.split_once('(')?;
                let name = *renamed.get(name.trim()).unwrap_or(&name.trim());
                Some((name.to_owned(), rest.split_once(')')?.0.to_owned()))
            });
        functions.collect()
    }

    #[test]
    fn every_call_of_the_toolkit_that_copies_or_orders_is_handled() {
        let mut functions = declared();
        assert!(functions.len() > 400);
        functions.retain(|(name, parameters)| {
            let takes_a_turn = ["CUstream ", "CUevent "]
                .iter()
                .any(|it| parameters.contains(it));
            (may_matter(name) || takes_a_turn && !is_harmless(name))
                && handler(name).is_none()
                && !NOT_FOLLOWED.contains(&&**name)
                && !HANDLES.contains(&&**name)
        });
        assert_eq!(functions, []);
    }

    #[test]
    fn the_calls_of_later_toolkits_are_handled_or_noticed() {
        for name in [
            "cuMemcpyWithAttributesAsync",
            "cuMemcpy3DWithAttributesAsync",
            "cuLaunchHostFunc_v2",
            "cuStreamBeginRecaptureToGraph",
        ] {
            assert!(handler(name).is_some(), "{name}");
        }
        for name in ["cuMemcpyAsync_v9", "cuCtxSynchronize_v9", NOT_FOLLOWED[0]] {
            assert!(handler(name).is_none() && may_matter(name), "{name}");
        }
    }
}
