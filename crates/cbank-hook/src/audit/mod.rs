//! The entry points that the dynamic linker calls. See rtld-audit(7).

mod compilers;
mod connection;
mod dispatch;
mod driver;
mod environment;
mod image;
mod objects;
#[cfg(standalone)]
mod runtime;
mod static_tls;
mod stubs;
mod symbols;
mod system;

use core::ffi::{c_long, c_uint};

use objects::{LinkMap, Segments};
use stubs::Function;

/// The first version of the interface has all that is used here.
#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn la_version(_: c_uint) -> c_uint {
    1
}

/// A library is mapped, and nothing is bound to its symbols yet.
#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn la_objopen(object: &'static LinkMap, _: c_long, _: *mut usize) -> c_uint {
    if let Some(segments) = Segments::read(object) {
        static_tls::make_room(object, &segments);
        objects::add(object, &segments);
        if environment::socket().is_some() {
            redirect(object, &segments);
        }
    }
    // With no flag, the linker reports no bindings, and so calls between libraries cost what they did.
    0
}

/// The cookie is the object's link map, unless an auditor changes it.
#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn la_objclose(cookie: &usize) -> c_uint {
    stubs::release(*cookie);
    objects::remove(*cookie);
    compilers::forget(*cookie);
    0
}

#[cfg_attr(standalone, unsafe(no_mangle))]
extern "C" fn la_activity(_: *mut usize, activity: c_uint) {
    const CONSISTENT: c_uint = 0;
    if activity == CONSISTENT {
        static_tls::note_start();
    }
}

/// Points the exported symbols of the driver and the compilers at stubs. Every way of binding reads those.
fn redirect(object: &'static LinkMap, segments: &Segments) {
    let name = object.file_name();
    let function_of = match () {
        () if name.starts_with(b"libcuda.so") => driver::function,
        () if name.starts_with(b"libnvrtc") => compilers::nvrtc_function,
        () if name.starts_with(b"libnvJitLink") => compilers::linker_function,
        () => return,
    };
    symbols::redirect(object, segments, |name, real| {
        let function = function_of(name)?;
        if function == Function::GetCubin {
            compilers::remember_nvrtc(object);
        }
        stubs::claim(function, real, object)
    });
}
